import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error
from tests.tools.twins import IMAGE, X, port, reference
from trtdsl import nn
from trtdsl.graph.fingerprint import fingerprint


@pytest.fixture(params=["simulator", pytest.param("engine", marks=pytest.mark.gpu)])
def on(request):
    return request.param


def swapped():
    state = reference().state_dict()
    a, b = "blocks.1.conv1.weight", "blocks.1.conv2.weight"
    return state | {a: state[b], b: state[a]}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_faithful_port_agrees_in_every_module(on, precision):
    result = td.compare(td.trace(port(), IMAGE, precision=precision), reference(), X, on=on)
    assert result.ok and result.first is None and not result.unmatched, result
    # Folded convolutions, results that an in-place ReLU overwrites, and each call of that shared ReLU.
    assert {"stem", "norm", "blocks.0.bn1", "blocks.1.relu#1", "blocks.1.relu#2"} < {row.path for row in result.rows}


@pytest.mark.parametrize(
    ("bug", "culprit"),
    [
        ({"eps": 1e-2}, "blocks.1.bn1"),
        ({"padding": 0}, "stem"),
        ({"padding_mode": "reflect"}, "stem"),
        ({"state": swapped()}, "blocks.1.conv1"),
        ({"skip": False}, "blocks.1"),
        ({"scale": 2.0}, ""),
    ],
    ids=["eps", "padding", "padding mode", "swapped weights", "a module's own forward", "the model's own forward"],
)
def test_a_planted_bug_is_found(on, bug, culprit):
    result = td.compare(td.trace(port(**bug), IMAGE), reference(), X, on=on)
    assert not result.ok and result.first == culprit, result
    assert culprit in result.verdict[0] and result.verdict[0] in str(result)


def test_the_simulator_finds_a_slightly_wrong_eps():
    assert td.compare(td.trace(port(eps=1e-3), IMAGE), reference(), X).first == "blocks.1.bn1"


def test_a_wrong_shape_is_spelt_out():
    assert "(2, 8, 14, 14), not (2, 8, 16, 16)" in str(td.compare(td.trace(port(padding=0), IMAGE), reference(), X))


def test_rounding_does_not_hide_a_bug_in_fp16(on):
    net = td.trace(port(swapped()), IMAGE, precision="fp16")
    assert td.compare(net, reference(), X, on=on).first == "blocks.1.conv1"


def test_int8_passes_when_sound_and_fails_when_not():
    options = {"precision": "int8", "calibration": [noise(4, 3, 16, 16, seed=1)]}
    assert td.compare(td.trace(port(), IMAGE, **options), reference(), X).ok
    assert not td.compare(td.trace(port(scale=2.0), IMAGE, **options), reference(), X).ok


def test_the_tolerance_can_be_set():
    net = td.trace(port(), IMAGE, precision="fp16")
    assert td.compare(net, reference(), X, tolerance=1e-6).first == "stem"


def test_nothing_of_the_users_changes():
    net, model, x = td.trace(port(), IMAGE), reference().train(), X.copy()
    model.stem = torch.nn.Sequential(torch.nn.ReLU(inplace=True), model.stem)
    before = fingerprint(net._trace.graph), net.raw.num_layers, model.norm.running_mean.clone()
    td.compare(net, model, x)
    assert (fingerprint(net._trace.graph), net.raw.num_layers) == before[:2]
    assert torch.equal(model.norm.running_mean, before[2]) and np.array_equal(x, X)
    assert all(m.training and not m._forward_hooks and not m._forward_pre_hooks for m in model.head.modules())


def test_a_model_that_was_fixed_after_tracing_does_not_excuse_the_network():
    model = port(swapped())
    net = td.trace(model, IMAGE)
    model.load(reference().state_dict())
    assert not td.compare(net, reference(), X).ok


def test_modules_that_run_unequally_often_are_left_out():
    def define(nn, twice):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = nn.Tanh()

            def forward(self, x):
                return self.act(self.act(x) if twice else x.tanh())

        return Net()

    result = td.compare(td.trace(define(nn, False), IMAGE), define(torch.nn, True), X)
    assert result.ok and result.unmatched == ["act"]


def test_rename_maps_the_references_paths():
    wrapped, net = torch.nn.Sequential(reference()), td.trace(port(eps=1e-2), IMAGE)
    assert "stem" in td.compare(net, wrapped, X).unmatched
    assert td.compare(net, wrapped, X, rename=lambda path: path.removeprefix("0.")).first == "blocks.1.bn1"


def test_functions_dicts_integers_and_masks():
    def model(x):
        return {"best": x.argmax(1), "masked": x.masked_fill(x < 0, float("-inf"))}

    net = td.trace(model, IMAGE)
    assert td.compare(net, lambda x: dict(reversed(model(x).items())), X).ok
    assert "NaN or infinity" in str(td.compare(net, lambda x: model(x) | {"masked": x}, X))


def test_another_network_can_be_the_reference():
    assert td.compare(td.trace(port(eps=1e-2), IMAGE), td.trace(port(), IMAGE), X).first == "blocks.1.bn1"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: td.compare(net.model, reference(), X), "network from td.trace"),
        (lambda net: td.compare(net, net.model, X), "must be a torch model"),
        (lambda net: td.compare(net, reference(), X[0]), "got the shape"),
        (lambda net: td.compare(net, reference(), X, on="gpu"), "'simulator' or 'engine'"),
        (lambda net: td.compare(net, reference(), X, tolerance=-1), "tolerance must be"),
        (lambda net: td.compare(net, torch.nn.Linear(3, 3), X), "the reference fails"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(td.Error, match=words):
        call(td.trace(port(), IMAGE))


def test_fetch_gives_what_torch_has_at_that_module():
    net, model = td.trace(port(), IMAGE), reference()
    before = net.simulate(X)
    stem = model.stem(torch.from_numpy(X))
    assert relative_error(net.fetch("stem", X), stem) < 1e-5  # although the BatchNorm is folded into it
    assert relative_error(net.fetch("blocks.0.relu#2", X), model.blocks[0](model.norm(stem))) < 1e-5
    assert np.array_equal(net.simulate(X), before)
    with pytest.raises(td.Error, match="did you mean 'stem'"):
        net.fetch("stam", X)
    with pytest.raises(td.Error, match="ran 2 times"):
        net.fetch("blocks.0.relu", X)


def test_add_output_reaches_the_engine(runner):
    net, model = td.trace(port(), IMAGE).add_output("stem", "blocks.0"), reference()
    result, x = runner(net)(X), torch.from_numpy(X)
    assert list(result) == ["output", "stem", "blocks.0"]
    assert relative_error(result["stem"], model.stem(x)) < 2e-3
    assert relative_error(result["output"], model(x)) < 2e-3
    assert td.compare(net, model, X).ok


def test_the_reference_takes_inputs_by_name_as_the_model_does():
    def model(x, bias=0, mask=1):
        return (x + bias) * mask

    net = td.trace(model, td.Input("x", (2,)), td.Input("mask", (2,)))
    assert td.compare(net, model, noise(2), noise(2, seed=1)).ok
