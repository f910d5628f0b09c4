"""What the check takes for rounding, and what for a fault. The same model in fp32 shows what rounding can do."""

import contextlib

import numpy as np
import pytest

import trtdsl as td
from tests.support import noise
from trtdsl import nn
from trtdsl.backend import layers
from trtdsl.checking.reference import Reference
from trtdsl.core.signature import leaves
from trtdsl.graph import View
from trtdsl.runtime.expected import Result, deviation

MODEL = nn.Sequential(nn.Conv2d(3, 16, 3), nn.GELU(), nn.Conv2d(16, 32, 3), nn.GroupNorm(2, 32)).init_random()
X = noise(4, 3, 20, 20)


def boxes(y):
    corners = y[:, :2].flatten(2).transpose(1, 2) * 10
    return td.nms(td.cat([corners, corners + 8], 2), y[:, 2].flatten(1).sigmoid(), score_threshold=0.5)


HEADS = {
    "plain": lambda y: y,
    "softmax": lambda y: (y * 4).softmax(1),
    "argmax": lambda y: y.argmax(1),
    "topk": lambda y: tuple(y.flatten(1).topk(50)),
    "gathered": lambda y: y.flatten(1).gather(1, y.flatten(1).flip(1).topk(20)[1]),
    "threshold": lambda y: y > 0.1,
    "bytes": lambda y: (y.sigmoid() * 255).round().byte(),
    "nms": boxes,
}


def traced(head, **options):
    return td.trace(lambda x: HEADS[head](MODEL(x)), td.Input("x", X.shape), **options)


def mismatch(network, results):
    wanted = layers.outputs(network.raw)
    with contextlib.closing(Reference(View(network._trace.graph))) as reference:
        case = reference.expect(wanted, [X])
        reference.widen(wanted, case, until=results)
    return case.mismatch([raw.name for raw in wanted], results)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("head", HEADS)
def test_other_rounding_raises_no_alarm(head, precision):
    assert mismatch(traced(head, precision=precision), leaves(traced(head).simulate(X))) is None


@pytest.mark.parametrize("precision", ["fp8", "int8"])
def test_values_that_round_to_the_next_of_256_levels_raise_no_alarm(precision):
    network = traced("plain", precision=precision, calibration=[X])
    nudged = network.simulate(X * (1 + 1e-3 * noise(*X.shape, seed=1)))
    assert np.abs(nudged - network.simulate(X)).max() > 0.02
    assert mismatch(network, [nudged]) is None


FAULTS = {
    "a row is unwritten": lambda y: np.where(np.arange(16)[:, None] == 7, np.nan, y),
    "half is zero": lambda y: y * (np.arange(32)[:, None, None] < 16),
    "two samples are swapped": lambda y: y[[1, 0, 2, 3]],
    "it is a fifth too large": lambda y: y * 1.2,
    "one value is far off": lambda y: y + 9 * (np.arange(y.size).reshape(y.shape) == 77),
    "the last column is missing": lambda y: y[..., :-1],
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_no_rounding(fault, precision):
    network = traced("plain", precision=precision)
    assert "'output'" in mismatch(network, [FAULTS[fault](network.simulate(X)).astype(np.float32)])


@pytest.mark.parametrize("head", ["argmax", "threshold", "bytes"])
def test_a_fault_shows_through_a_choice(head):
    network = traced(head, precision="fp16")
    assert "is off by" in mismatch(network, [network.simulate(X)[::-1]])


def test_large_values_hide_no_small_ones():
    expected = np.concatenate([np.full(100, 600.0), np.full(2000, 0.5)]).astype(np.float32)
    assert deviation(np.where(expected < 1, 0.4, expected), expected)[0] > 0.1
    assert deviation(np.where(expected < 1, 0.5, 600.5), expected)[1] < 1e-3


def test_any_value_is_right_where_infinity_or_nan_is_expected():
    expected = Result((3,), np.float32([1, -np.inf, np.nan]), np.zeros(2))
    assert expected.mismatch(np.float32([1, -65504, 0])) is None
    assert expected.mismatch(np.float32([np.nan, -np.inf, np.nan])) == "holds NaN or infinity"
