"""Writes in `forward`: to aliases, to buffers and to plain attributes."""

import numpy as np
import pytest

import trtdsl as td
from trtdsl import nn

SPEC, X = td.Input("x", (2,)), np.float32([1, 2])


class Model(nn.Module):
    """Runs statements as its forward."""

    def __init__(self, source, **attributes):
        self.source = source
        self.register_buffer("k", td.ones(2))
        self.weight = nn.Parameter(np.ones(2))
        self.cache = td.zeros(2)
        vars(self).update(attributes)

    def forward(self, x):
        exec(self.source, names := {"self": self, "x": x, "td": td})
        return names.get("y", x) * self.k * self.weight + self.cache


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    "source",
    [
        "z = x.float(); z += 1",
        "z = x.to(td.float32); z.relu_()",
        "y = x.float(); x += 1",
        "z = x.half() if x.dtype == td.float16 else x.bfloat16(); z += 1",
        "y = x.float() * 2; z = y.to(x.dtype); z += 1",
        "y = x.float() * 2; z = y.type_as(x); z[0] = 1",
    ],
)
def test_a_write_across_a_cast_that_fp32_lacks_is_refused(source, precision):
    with pytest.raises(td.TraceError, match="change of float type.*clone"):
        td.trace(Model(source), SPEC, precision=precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_write_to_a_cast_works_if_the_original_is_left_alone(precision):
    model = Model("y = x.float().clone(); y += 1; z = x.to(td.float32, copy=True); z += 1; y = (y + z + x).float()")
    assert td.trace(model, SPEC, precision=precision).simulate(X).tolist() == [5, 8]
    assert td.trace(Model("y = x.float(); y += 1"), SPEC, precision=precision).simulate(X).tolist() == [2, 3]


@pytest.mark.parametrize(
    "source",
    [
        "self.k *= 2",
        "self.k = self.k * 2",
        "self.k[:] += 1",
        "self.weight.data *= 2",
        "self.weight.mul_(2)",
        "next(self.parameters()).mul_(2)",
        "self.cache += td.tensor([1.0, 2.0])",
        "self.cache = self.cache + td.tensor([1.0, 2.0])",
        "self.k.unsqueeze_(0).mul_(2)",
        "if not self.ready: self.ready = True; self.k = self.k * 2",
        "if not hasattr(self, 'done'): self.done = True; self.k *= 2",
        "if not self.child.ready: self.child.ready = True; self.k = td.full((2,), 2.0)",
    ],
)
def test_tracing_leaves_a_model_as_it_was(source):
    model = Model(source, ready=False, child=Model("", ready=False))
    for _ in range(2):
        assert td.trace(model, SPEC).simulate(X).ravel().tolist() == [2, 4]
    assert [model.k.tolist(), model.weight.tolist(), model.cache.tolist()] == [[1, 1], [1, 1], [0, 0]]
    assert list(model.state_dict()) == ["weight", "k", "child.weight", "child.k"]


def test_a_failed_trace_leaves_a_model_as_it_was():
    model = Model("self.k *= 2; x.item()")
    with pytest.raises(td.TraceError):
        td.trace(model, SPEC)
    assert model.k.tolist() == [1, 1]


def test_weights_that_are_loaded_while_tracing_stay():
    layer = nn.Linear(2, 2)
    td.trace(lambda x: layer.init_random()(x), SPEC)
    assert layer.weight.loaded


@pytest.mark.parametrize(
    "source",
    [
        "self.cache = self.cache + x",
        "self.cache += x",
        "self.cache[0] = x[0]",
        "self.cache.copy_(x)",
        "y = x - self.cache; self.cache = x",
        "self.total = self.total + x",
        "self.past = x if self.past is None else td.cat([self.past, x])",
        "self.past = (x, x * 2) if self.past is None else self.past",
        "self.k += x",
    ],
)
def test_state_is_refused(source):
    model = Model(source, total=0, past=None)
    with pytest.raises(td.TraceError, match="keeps no state"):
        td.trace(model, SPEC)
    assert model.cache.tolist() == [0, 0]


@pytest.mark.parametrize(
    "source", ["self.past[0] += x", "self.past[0] = self.past[0] + x", "self.past[1]['kv'] = x, x", "self.past[0] = x"]
)
def test_state_in_a_list_or_a_dict_is_refused(source):
    past = [first := td.zeros(2), {"kv": (pair := (td.zeros(2), td.zeros(2)))}]
    with pytest.raises(td.TraceError, match="keeps no state"):
        td.trace(Model(source, past=past), SPEC)
    assert past[0] is first and past[1]["kv"] is pair
    assert first.tolist() == [0, 0]


@pytest.mark.parametrize("source", ["self.ks[0] *= 2", "self.ks[0] = self.ks[0] * 2"])
def test_a_constant_in_a_list_is_put_back(source):
    model = Model(f"{source}; y = x * self.ks[0]", ks=[td.ones(2)])
    assert [td.trace(model, SPEC).simulate(X).tolist() for _ in range(2)] == [[2, 4], [2, 4]]


def test_attributes_that_carry_nothing_to_the_next_call_are_allowed():
    source = """
self.total = 0
self.total = self.total + x
self.kept = x * 3
self.seen.append(x)
if self.grid is None: self.grid = td.arange(x.shape[0])
self.sum = x if self.sum is None else self.sum + x
y = self.sum + self.grid
self.sum = None
"""
    model = Model(source, total=0, kept=td.zeros(2), grid=None, sum=None, seen=[])
    net = td.trace(model, td.Input("x", (td.Dim("n", 2, 2, 2),)))
    assert net.simulate(X).tolist() == td.trace(model, SPEC).simulate(X).tolist() == [1, 3]
    assert not model.kept.is_constant
    assert len(model.seen) == 2


def test_long_chains_of_views_and_sizes():
    def model(x):
        y, n = x, x.shape[0]
        for _ in range(1200):
            y, n = y[:], n + 1
        x += 1
        assert n > 1200
        return y * n

    assert td.trace(model, td.Input("x", (td.Dim("n", max=2),))).simulate(X).tolist() == [2404, 3606]


def test_data_shares_values_but_not_the_shape():
    def model(x):
        x.data.unsqueeze_(0).add_(1)
        return x

    assert td.trace(model, td.Input("x", (2,))).simulate(np.float32([1, 2])).tolist() == [2, 3]


def test_a_parameter_made_from_the_data_of_a_loaded_one_is_loaded():
    assert nn.Parameter(nn.Linear(2, 2).init_random().weight.data).loaded
