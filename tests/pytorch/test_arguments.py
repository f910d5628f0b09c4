"""Example arrays, keywords and nested inputs."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.pytorch.support import BATCH, data, largest_error

A, B, C = (data(2, 3, seed=seed) for seed in range(3))


def combine(features, batch, gain=1, mask=None, **rest):
    return (features[0] - features[-1] * 2 + batch["a"] * 3 - batch["b"] * 5) * gain + (0 if mask is None else mask)


class Theirs(torch.nn.Module):
    forward = staticmethod(combine)


class Ours(td.nn.Module):
    forward = staticmethod(combine)


@pytest.mark.parametrize("model", [combine, Ours(), Theirs().eval()])
def test_arguments_keep_their_form(model, runner):
    network = td.trace(model, [A, B.numpy()], {"a": A.double(), "b": C}, gain=2, mask=td.Input("m", (2, 1)))
    assert [spec.name for spec in network.inputs] == ["features.0", "features.1", "batch.a", "batch.b", "m"]
    a, b, c, m = (np.asarray(x) for x in (B, C, A, A[:, :1]))
    run, expected = runner(network.retrace(rewrites=False)), combine([a, b], {"a": c, "b": a}, 2, m)
    assert largest_error(run(a, b, c, a, m), expected) < 1e-6
    assert largest_error(run([a, b], {"b": a, "a": c}, m), expected) < 1e-6
    assert largest_error(run(batch={"b": a, "a": c}, m=m, features=(a, b)), expected) < 1e-6
    assert td.compare(network, Theirs(), [a, b], {"a": c, "b": a}, m=m).ok
    with pytest.raises(td.ArgumentError, match="'batch.b' is none of z"):
        run([a, b], {"a": c, "z": a}, m)


def test_a_list_of_one_array_is_told_from_the_rows_of_an_array():
    assert td.trace(lambda xs: xs[0] * 2, [A]).simulate([B]).shape == (2, 3)
    assert td.trace(lambda x: x * 2, A).simulate(list(B.numpy())).shape == (2, 3)


def test_declared_inputs_in_a_dict_are_found_by_their_keys():
    network = td.trace(lambda d: d["a"] - d["b"], {name: td.Input(name, (BATCH, 3)) for name in "ab"})
    assert largest_error(network.simulate({"b": B, "a": A}), A - B) == 0


def test_building_and_calibrating_take_them_too():
    engine = td.build(combine, [A], batch={"a": A, "b": B}, gain=3, precision="fp16", check=False)
    assert [spec.name for spec in engine.inputs] == ["features.0", "batch.a", "batch.b"]
    model = torch.nn.Linear(3, 16).eval()
    assert td.calibrate(model, input=A, batches=[{"input": B}], method="max").ranges == {
        "/input0": float(B.abs().max())
    }


@pytest.mark.parametrize("model", [combine, lambda features, batch: batch["a"]])
def test_a_misspelt_option_isnt_passed_on(model):
    with pytest.raises(td.ArgumentError, match="did you mean 'precision'"):
        td.build(model, [A], {"a": A, "b": B}, precison="fp16")
