"""What an editor shows from the source alone, through jedi."""

import pytest

import trtdsl as td
from tests.support import ROOT

jedi = pytest.importorskip("jedi")
HEADER = "import trtdsl as td\nfrom trtdsl import nn, functional as F\nx = td.Tensor(2)\n"
MEMBERS = {name for name in dir(td.Tensor) if not name.startswith("_")}


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", tmp_path)
    environment = jedi.InterpreterEnvironment()
    return lambda line: jedi.Script(HEADER + line, project=jedi.Project(ROOT), environment=environment)


@pytest.mark.parametrize("tensor", ["x", "x.relu().add_(1).float()", "F.max_pool2d(x, 2)", "nn.Linear(2, 2).weight.T"])
def test_completion_shows_every_member_of_a_tensor(script, tensor):
    assert {found.name for found in script(f"{tensor}.").complete() if not found.name.startswith("_")} == MEMBERS


def test_every_method_of_a_tensor_shows_a_docstring(script):
    methods = [name for name in MEMBERS if callable(getattr(td.Tensor, name))]
    shown = {name: [found.docstring(raw=True) for found in script(f"x.{name}").infer()] for name in methods}
    assert [name for name, texts in shown.items() if not any(texts)] == []


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("x.flatten", "start_dim end_dim"),
        ("x.clamp_", "min max"),
        ("td.exp", "input"),
        ("F.adaptive_avg_pool2d", "input output_size"),
        ("F.avg_pool2d", "input kernel_size stride padding ceil_mode count_include_pad divisor_override"),
        ("nn.LeakyReLU", "negative_slope inplace"),
        ("nn.ReLU", "inplace"),
        ("nn.AvgPool2d", "kernel_size stride padding ceil_mode count_include_pad divisor_override"),
        ("nn.ConstantPad2d", "padding value"),
    ],
)
def test_a_call_shows_its_arguments_and_docstring(script, call, arguments):
    (signature,) = script(f"{call}(").get_signatures()
    assert [parameter.name for parameter in signature.params] == arguments.split()
    assert signature.docstring(raw=True)
