"""Matrix products that RTX takes for each other. 8 rows of 64 by 128 and 192 columns is one such pair."""

import pytest
import torch

import trtdsl as td
from tests.fuzz.generator import generate
from tests.fuzz.judging import judge
from tests.passes.kernel_source import has_products_that_may_collide
from tests.passes.test_workarounds import on_rtx
from tests.pytorch.support import Forward
from tests.support import live, noise, worst_error
from trtdsl import passes
from trtdsl.runtime.trial import trial

A, B, C, D = (torch.tensor(noise(64, width, seed=seed)) / 8 for seed, width in enumerate((128, 192, 64, 64)))
ROWS, WIDTH = td.Dim("rows", 1, 5, 16), td.Dim("width", 8, 128, 256)


def linear(x, weight):
    return torch.nn.functional.linear(x, weight.T.contiguous(), weight[0])


def rivals(x):
    """They are the majority, so it is the others that change."""
    return [linear(x, part) for part in A.split(32, 1)]


CASES = {
    "weights": lambda x, y: (x @ A, x.sin() @ B),
    "computed": lambda x, y: (x @ y, x.sin() @ y[:, :128].sin()),
    "siblings": lambda x, y: (linear(x, C), linear(x, D), linear(z := x.sin(), A), linear(z, C)),
    "slices": lambda x, y: (*rivals(x), *linear(x.sin(), B).chunk(3, 1)),
    "siblings that stay apart": lambda x, y: ((z := x.view(2, 4, 64)) @ B, (w := z @ A), w @ A.T),
    "equal operands": lambda x, y: (*rivals(x), linear(x.sin(), A), linear(x.sin(), C)),
    "views": lambda x, y: (*rivals(x), linear(z := x.sin(), A), linear(z.view(2, 4, 64), C)),
    "mixed siblings": lambda x, y: (*rivals(x), linear(z := x.sin(), A), z @ y[:, 128:]),
    "a dynamic width": lambda x, y: (x @ y,),
}
X, Y = noise(8, 64), noise(64, 192, seed=9) / 8
each_case = pytest.mark.parametrize(("name", "rows"), [*((name, 8) for name in CASES), ("siblings", ROWS)])


def traced(code, rows=8, width=192):
    inputs = td.Input("x", (rows, 64)), td.Input("y", (64, width))
    return td.trace(Forward(lambda self, x, y: code(x, y)), *inputs, precision="fp16")


def case(name, rows):
    return traced(CASES[name], rows, WIDTH if "dynamic" in name else 192)


def serialized(network):
    return network.build(check=False, profiles=[[]]).serialized


@each_case
@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_results(name, rows, on_engine):
    network = case(name, rows)
    executor = on_engine and trial(serialized(network), 0)
    for y in [Y[:, :128].copy()] * ("dynamic" in name) + [Y]:
        found = executor.call([X, y]) if on_engine else network.simulate(X, y)
        assert worst_error(found, CASES[name](torch.tensor(X), torch.tensor(y))) < 2e-3


@pytest.mark.gpu
@pytest.mark.xfail(reason="RTX 1.6 gets it wrong")
def test_without_the_remedy(monkeypatch):
    monkeypatch.setattr(passes.workarounds.collisions, "avoid", lambda view: False)
    test_results("siblings", 8, on_engine=True)


@on_rtx
@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_random_network(on_engine):
    assert judge(generate(810221, ["fp16", "bf16"]), on_engine).kind == "right"


@on_rtx
@each_case
def test_the_plan_has_no_such_pair(name, rows, monkeypatch):
    network = case(name, rows)
    count = network.raw.num_layers
    passes.work_around_faults(network._trace)
    assert network.raw.num_layers == count and not has_products_that_may_collide(serialized(network).plans[0])
    monkeypatch.setattr(passes.workarounds.collisions, "avoid", lambda view: False)
    assert has_products_that_may_collide(serialized(case(name, rows)).plans[0])


@on_rtx
def test_siblings_stay_merged_and_others_stay_as_they_are():
    assert len(live(case("siblings", 8), "MATRIX_MULTIPLY")) == 3
    others = traced(lambda x, y: (x @ A, x.abs() @ A, x[:, 2:] @ B[2:], linear(x * x, B)))
    assert [node.layer.op1.name for node in live(others, "MATRIX_MULTIPLY")].count("NONE") == 3
