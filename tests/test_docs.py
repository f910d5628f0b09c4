"""The manual's code runs and prints what the page shows, and its links lead somewhere."""

import re

import pytest

import trtdsl as td
import zoo
from tests.support import ROOT, python
from trtdsl import command
from trtdsl.passes import rewrites

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def code_of(page):
    return "\n".join(blocks(page, "python"))


def cases(page):
    marks = [pytest.mark.gpu] if td.has_gpu() and "has_gpu" in code_of(page) else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [cases(page) for page in PAGES if code_of(page)])
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    result = python("page.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rest = " ".join(result.stdout.split())
    for block in blocks(page, "output"):
        for part in " ".join(block.split()).split("..."):  # three dots match any text
            _, found, rest = rest.partition(part.strip()) if part.strip() else ("", True, rest)
            assert found, f"{part!r} isn't next in {result.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_reference_lists_every_export():
    own = set(td.__all__) - set(td.compat.torch_names.__all__)
    assert not {name for name in own if not re.search(rf"`td\.{name}\b", (ROOT / "docs/api.md").read_text())}


def test_the_reference_lists_every_public_member():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", (ROOT / "docs/api.md").read_text()))))
    spaces = td.nn.init, td.linalg, td.jit, td.fx, command, zoo
    classes = td.Network, td.Calibration, td.nn.Module, td.CustomNode
    names = {name for space in spaces for name in space.__all__} | {name for cls in classes for name in dir(cls)}
    names |= {*td.BuildOptions.__annotations__, *rewrites.NAMES}
    assert {name for name in names if not name.startswith("_")} - words == set()
