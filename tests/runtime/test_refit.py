"""Swapping an engine's weights."""

import functools

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import Add
from tests.support import noise, relative_error
from trtdsl import backend
from trtdsl.backend.datatypes import as_weights
from trtdsl.graph.fingerprint import fingerprint
from trtdsl.runtime import refit

SPEC = td.Input("x", (2, 3, 32, 32))


def model(nn):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            self.a, self.b = nn.Conv2d(16, 32, 1), nn.Sequential(nn.Conv2d(16, 32, 1), nn.BatchNorm2d(32))
            self.head = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 5))

        def forward(self, x):
            x = self.stem(x)
            return self.head((self.a(x) + self.b(x)).relu().mean((2, 3)))

    return Net()


def trained(seed):
    torch.manual_seed(seed)
    reference = model(torch.nn).eval().requires_grad_(False)
    for tensor in reference.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    return reference


def test_refit_needs_a_refittable_engine():
    with pytest.raises(td.ArgumentError, match="refittable=True"):
        td.build(model(td.nn).load(trained(0)), SPEC).refit(trained(1))


def test_new_weights_leave_the_structure_as_it_is():
    networks = (td.trace(model(td.nn).load(trained(seed)), SPEC, precision="fp16") for seed in (0, 1))
    old, new = (fingerprint(network._trace.graph) for network in networks)
    assert old.structure == new.structure and old.whole != new.whole


def test_weights_find_their_names_in_a_plan_whose_layers_are_numbered_otherwise():
    first, second, kernel = noise(4), noise(4, seed=1), noise(8)
    arrays = {"a_b/constant_30.weights": first, "a_b/constant_2.weights": second, "c/convolution_31.kernel": kernel}
    held = {"c/convolution_11.kernel": kernel, "a_b/constant_10.weights": second, "a_b/constant_9.weights": first}
    prototypes = {name: as_weights(array) for name, array in held.items()}
    assert {name: id(array) for name, array in refit.renamed(arrays, prototypes).items()} == {
        name: id(array) for name, array in held.items()
    }
    with pytest.raises(td.ArgumentError, match="build the engine again"):
        refit.renamed(arrays | {"c/convolution_31.kernel": noise(9)}, prototypes)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_refitted_engine_equals_a_fresh_build(precision, tmp_path):
    if reason := backend.refit_refusal():
        pytest.skip(reason)
    x, own = noise(*SPEC.shape), model(td.nn).load(trained(0))
    engine = td.build(own, SPEC, precision=precision, refittable=True)
    before = engine(x)
    fresh = td.build(model(td.nn).load(trained(1)), SPEC, precision=precision, refittable=True)(x)
    np.testing.assert_array_equal(engine.refit(trained(1).state_dict())(x), fresh)
    assert relative_error(fresh, trained(1)(torch.from_numpy(x))) < 5e-3 < relative_error(before, fresh)

    with pytest.raises(td.CheckpointError):
        engine.refit({"stem.0.weight": noise(1)})
    engine.save(tmp_path / "net.plan")
    loaded = td.load(tmp_path / "net.plan")
    np.testing.assert_array_equal(loaded(x), fresh)
    with pytest.raises(td.ArgumentError, match="doesn't know its model"):
        loaded.refit(trained(0))
    with pytest.raises(td.ArgumentError, match="that the engine was built with"):
        loaded.refit(td.trace(own, SPEC, precision="bf16"))
    np.testing.assert_array_equal(loaded.refit(td.trace(own, SPEC, precision=precision))(x), before)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("between", [td.nn.Identity, functools.partial(Add, 1)], ids=["whole", "split"])
def test_refit_reaches_a_layer_that_is_called_with_and_without_its_norm(between, precision):
    if reason := backend.refit_refusal():
        pytest.skip(reason)

    def shared(seed):
        conv = td.nn.Conv2d(3, 3, 3, padding=1)
        return td.nn.Sequential(conv, td.nn.ReLU(), between(), conv, td.nn.BatchNorm2d(3)).init_random(seed)

    x, engine = noise(*SPEC.shape), td.build(shared(0), SPEC, precision=precision, refittable=True)
    network = td.trace(shared(1), SPEC, precision=precision)
    assert relative_error(engine(x), network.simulate(x)) > 0.1
    assert relative_error(engine.refit(network)(x), network.simulate(x)) < 5e-3


@pytest.mark.gpu
def test_refit_reaches_layers_that_a_workaround_merges():
    if reason := backend.refit_refusal():
        pytest.skip(reason)

    class Gated(td.nn.Module):
        def __init__(self):
            self.layers = td.nn.ModuleList(td.nn.Linear(32, width) for width in (32, 32, 48, 48))

        def forward(self, x):
            a, b, c, d = self.layers
            return c(y := a(x) * b(x)) * d(y)

    old, new = (td.trace(Gated().init_random(seed), SPEC, precision="fp16") for seed in (0, 1))
    x = noise(*SPEC.shape)
    assert relative_error(old.build(refittable=True).refit(new)(x), new.simulate(x)) < 5e-3
