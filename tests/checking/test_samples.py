"""The inputs of a check, and its options."""

import contextlib
import itertools
import os

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, python
from trtdsl import builder, nn
from trtdsl.checking import own_samples, trial
from trtdsl.checking.reference import Reference
from trtdsl.graph import View

BATCH = td.Dim("batch", 1, 8, 32)
CRASH = """
import os
import trtdsl as td
from trtdsl.checking import trial
from trtdsl.checking.reference import Reference
from trtdsl.graph import View

class Crashing(td.CustomNode):
    elementwise = "y = x;"

    def reference(self, x):
        return os._exit(1) if len(x) == 16 else x

# The rows mix, so that each profile needs the simulator.
network, skipped = td.trace(lambda x: Crashing()(x.softmax(0)), td.Input("x", (td.Dim("batch", 1, 8, 32),))), []
serialized, trace = network.build(check=False).serialized, network._trace
list(trial.cases(trace, Reference(View(trace.graph)), [], serialized, skipped))
print(skipped)
"""


def cases(network, **changes):
    """The samples that the engine would be run on, and why some sizes wouldn't be."""
    options, skipped = td.BuildOptions().changed(changes), []
    serialized = builder.build(network._trace, options).serialized
    with contextlib.closing(Reference(View(network._trace.graph))) as reference:
        found = trial.cases(network._trace, reference, own_samples(network._trace, options), serialized, skipped)
        return [sample for sample, _ in found], skipped


class Sum(td.CustomNode):
    """TensorRT doesn't know which shapes a node refuses."""

    elementwise = "y = a + b;"

    def reference(self, a, b):
        return a + b


def relu(*shape):
    return td.trace(td.relu, td.Input("x", shape))


def sizes(network, **changes):
    return [tuple(sample.sizes.values()) for sample in cases(network, **changes)[0]]


def test_it_runs_at_each_opt_and_at_another_shape():
    assert sizes(relu(2, 3)) == [()]
    assert sizes(relu(BATCH, 3)) == [(8,), (3,)]
    assert sizes(relu(td.Dim("batch", 1, 3, 3), 3), profiles=[td.Dim("batch", 1, 3, 3)]) == [(3,), (1,)]
    assert sizes(relu(BATCH, 3), profiles=[td.Dim("batch", 1, 2, 4), BATCH]) == [(2,), (8,), (3,)]


def test_exact_profiles_are_simulated_only_where_rows_depend_on_each_other():
    mixing = td.trace(lambda x: x.softmax(0), td.Input("x", (BATCH, 3)))
    profiles = [BATCH, td.Dim("batch", 32, 32, 32)]
    assert sizes(mixing, profiles=profiles) == [(8,), (32,), (3,)]
    assert sizes(relu(BATCH, 3), profiles=profiles) == [(8,), (3,)]


def test_the_other_shape_is_one_that_the_network_can_take():
    network = td.trace(lambda x: x.view(-1, 4), td.Input("x", (td.Dim("n", 4, 8, 16),)))
    assert sizes(network, profiles=network.inputs[0].shape) == [(8,), (4,)]


def test_made_up_inputs_fill_in_for_the_sizes_that_the_users_miss():
    samples, _ = cases(relu(BATCH, 3), check=[noise(8, 3)])
    assert [(sample.sizes["batch"], sample.is_own) for sample in samples] == [(8, True), (3, False)]


@pytest.mark.parametrize("function", [td.log, td.sqrt, lambda x: td.acos(x) / x])
def test_made_up_inputs_keep_to_the_networks_domain(function):
    network = td.trace(function, td.Input("x", (64,)))
    assert np.isfinite(network.simulate(*cases(network)[0][0].arrays)).all()


def test_made_up_ids_and_masks_are_valid():
    table = nn.Embedding(2, 4).init_random()
    inputs = td.Input("ids", (3, 5), "int64"), td.Input("mask", (3, 5), "bool")
    ids, mask = cases(td.trace(lambda ids, mask: table(ids).sum(2) / mask.sum(1, True), *inputs))[0][0].arrays
    assert set(ids.ravel()) == {0, 1}
    assert mask.any(1).all()


def test_made_up_indices_fit_an_axis_of_one():
    network = td.trace(lambda x, i: x[i], td.Input("x", (1, 3)), td.Input("i", (4,), "int64"))
    assert cases(network)[0][0].arrays[1].tolist() == [0] * 4


@pytest.mark.parametrize("side", [8, 9, 64, 100])
def test_a_made_up_grid_has_no_point_halfway_between_pixels(side):
    inputs = td.Input("x", (1, 1, side, side)), td.Input("grid", (1, 20, 20, 2))
    network = td.trace(lambda x, grid: nn.functional.grid_sample(x, grid, "nearest", "reflection", False), *inputs)
    x, grid = cases(network)[0][0].arrays
    np.testing.assert_array_equal(network.simulate(x, grid - 1e-5), network.simulate(x, grid + 1e-5))


def test_what_made_up_inputs_cant_check_is_reported_with_advice_that_works():
    network = td.trace(lambda x: (x - 100).sqrt(), td.Input("x", (4,)))
    samples, (reason,) = cases(network)
    assert not samples
    assert "give only NaN or infinity; if that is down to the inputs, pass check=" in reason
    assert cases(network, check=[np.full(4, 200.0)])[1] == []


@pytest.mark.parametrize(
    ("function", "size", "reason"), [(td.relu, 2**15, "1,073,741,824 elements"), (lambda x: x @ x, 2**14, "8.8 TFLOP")]
)
def test_a_size_that_would_take_minutes_is_left_out(function, size, reason):
    n = td.Dim("n", 1, size, size)
    samples, (skipped,) = cases(td.trace(function, td.Input("x", (n, n))), profiles=[n])
    assert [sample.sizes for sample in samples] == [{"n": 3}]
    assert f"at n = {size}" in skipped
    assert reason in skipped


X = noise(2, 3)


@pytest.mark.parametrize("check", [X, torch.from_numpy(X), {"x": X}, [X], [(X,)], [{"x": X}], iter([X])])
def test_the_forms_of_one_batch(check):
    (sample,) = cases(relu(2, 3), check=check)[0]
    assert sample.is_own
    assert np.array_equal(sample.arrays[0], X)


@pytest.mark.parametrize(
    ("check", "error", "words"),
    [
        (None, td.ArgumentError, "True, False or batches"),
        ("yes", td.ArgumentError, "True, False or batches"),
        ([], td.ArgumentError, "holds no batches"),
        (itertools.repeat(X), td.ArgumentError, "up to 64 batches"),
        ([X, noise(2, 4)], td.ShapeError, r"batch 1 of check=: input 'x' got the shape \(2, 4\)"),
        ([{"y": X}], td.ArgumentError, "the inputs are x"),
    ],
)
def test_bad_batches_are_refused_before_the_build(check, error, words):
    with pytest.raises(error, match=words):
        relu(2, 3).build(check=check, configure=lambda config: pytest.fail("the build began"))


def test_the_check_is_no_part_of_the_cache_key():
    network = relu(2, 7)
    assert network.build(check=False).verdict == "Not checked: the check was turned off"
    assert network.build(store_expected=True).from_cache


@pytest.mark.skipif(td.has_gpu(), reason="there is a GPU")
def test_with_no_gpu_only_the_users_batches_draw_a_warning():
    assert relu(2, 3).build().verdict == f"Not checked: {td.cuda.unavailable()}"
    with pytest.warns(td.CheckWarning, match="Not checked") as caught:
        relu(2, 3).build(check=[X])
    assert caught[0].filename == __file__


def test_a_default_profile_that_the_network_cant_take_is_no_gap():
    inputs = td.Input("x", (td.Dim("batch", 1, 2, 4),)), td.Input("y", (td.Dim("other", 1, 2, 4),))
    samples, skipped = cases(td.trace(Sum(), *inputs))
    assert skipped == [] and all(sample.sizes != {"batch": 4, "other": 2} for sample in samples)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the simulator has no process of its own")
def test_a_simulator_that_crashes_at_a_default_profile_is_a_gap():
    done = python("-c", CRASH)
    assert "at batch = 16, the simulator can't run it: its process ended" in done.stdout, done.stdout + done.stderr
