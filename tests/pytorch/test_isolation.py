"""Tracing leaves torch and the model as they were."""

import contextlib
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import trtdsl as td
from tests.pytorch.support import BATCH, Forward, assert_same, data

X = td.Input("x", (BATCH, 8))


def torchs_state():
    spaces = [dict(vars(space)) for space in (torch, torch.Tensor, nn.Module, nn.functional, torch.jit.ScriptFunction)]
    functions = [{name: value for name, value in space.items() if callable(value)} for space in spaces]
    return functions, torch.is_grad_enabled(), torch._C._len_torch_function_stack(), torch.get_rng_state().tolist()


def meddling(self, x, fail=False):
    torch.rand(3)
    self.calls += 1
    self.gain *= 2
    self.linear.weight.data *= self.gain
    self.features, self.grid = self.linear(x), torch.arange(x.shape[0])
    self.log["features"].append(self.features)
    self.seen ^= {"old", "new"}
    self.register_buffer("table", torch.ones(2))
    assert not fail
    return self.features + self.grid[:, None]


@pytest.mark.parametrize("fail", [False, True])
def test_nothing_is_left_changed(fail):
    model = Forward(meddling, calls=0, gain=torch.ones(()), linear=nn.Linear(8, 2), log={"features": []}, seen={"old"})
    twin, attributes, before = copy.deepcopy(model), dict(vars(model)), torchs_state()
    with pytest.raises(td.TraceError, match="AssertionError") if fail else contextlib.nullcontext():
        network = td.trace(model, X, fail=fail)
    assert torchs_state() == before
    assert vars(model).keys() == attributes.keys() and all(vars(model)[name] is attributes[name] for name in attributes)
    assert (model.gain.item(), model.log, list(model.state_dict())) == (1, {"features": []}, list(twin.state_dict()))
    assert torch.equal(model.linear.weight, twin.linear.weight) and model.seen == {"old"}
    if not fail:
        assert_same(network.simulate, twin, data(3, 8))


def test_a_network_keeps_the_weights_that_it_was_traced_with():
    model = nn.Linear(8, 2).eval()
    twin, network = copy.deepcopy(model), td.trace(model, X)
    model.weight.data += 1
    assert_same(network.simulate, twin, data(3, 8))


def test_other_threads_train_run_and_trace_meanwhile():
    model, x, main = Forward(None, linear=nn.Linear(8, 2)), data(3, 8), threading.current_thread()
    expected, call = model.linear(x), nn.Module.__call__

    def elsewhere():
        result = model.linear(x)
        result.sum().backward()
        assert type(result) is torch.Tensor and torch.equal(result, expected) and torch.rand(2).sum() > 0
        return td.trace(model, X, precision="fp16")

    def forward(self, x):
        if threading.current_thread() is main:
            with ThreadPoolExecutor(1) as pool:
                networks.append(pool.submit(elsewhere).result())
        return self.linear(x)

    model.function, networks = forward, []
    networks.append(td.trace(model, X))
    assert nn.Module.__call__ is call and model.linear.weight.grad is not None
    for network in networks:
        assert_same(network.simulate, model.linear, x, limit=2e-3)
        assert [row.path for row in network.summary().rows] == ["linear"]


def test_a_stand_in_that_outlives_its_trace_says_so():
    kept = []
    td.trace(Forward(lambda self, x: kept.append(x) or x + 1), X)
    with pytest.raises(td.TraceError, match="has no values"):
        kept[0].sum()
