"""The notebooks run, and what they store is fit to be read without running them."""

import json
import re

import pytest

import trtdsl as td
from tests.support import ROOT
from tests.zoo.references import real_weights

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def shows_a_picture(notebook):
    shown = [output.get("data", {}) for output in outputs(notebook)]
    return any("image/jpeg" in data or "<svg" in "".join(data.get("text/html", "")) for data in shown)


@each_notebook
def test_a_notebook_runs(path, monkeypatch):
    """Each one asserts its own results."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.delenv("TRTDSL_TEST_WEIGHTS", raising=False)  # a notebook takes its weights from the hub
    notebook = nbformat.read(path, as_version=4)
    for name in set(re.findall(r'zoo\.build\("(\w+)"', "".join(cell.source for cell in code_cells(notebook)))):
        real_weights(name)  # skips if the hub can't be reached
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(path.parent)}}).execute()
    assert shows_a_picture(notebook)
    assert td.CheckWarning.__name__ not in json.dumps(outputs(notebook))


@each_notebook
def test_the_stored_outputs_are_those_of_one_clean_run(path):
    notebook = json.loads(path.read_text())
    counts = [cell["execution_count"] for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert shows_a_picture(notebook)
    assert not [each for each in outputs(notebook) if each["output_type"] == "error" or each.get("name") == "stderr"]


@each_notebook
def test_links_lead_somewhere(path):
    assert all((path.parent / link).exists() for link in re.findall(r"\]\((\.\./[^)#]*)", path.read_text()))


def test_the_notebooks_are_small():
    assert sum(path.stat().st_size for path in NOTEBOOKS) < 120_000
