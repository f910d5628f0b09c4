"""Sums by index, running products and searches."""

import dataclasses

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.ops.harness import bools, case, check, check_constants, constant_modes, floats, ints, traced_modes
from tests.support import live, noise
from trtdsl.ops import accumulating

SUMS = {
    "scatter_add": case(
        """
        x.scatter_add(0, i, s), torch.scatter_add(x, -1, i[:2, :2] % 3, s), x[:, 0].scatter_add(0, i[:, 0], s[:, 1])
        torch.zeros(4, 3).scatter_add_(0, i[:, :1].expand_as(s), s), x.long().scatter_add(0, i, i * 3)
        (x > 0).scatter_add(0, i, s > 1), x.T.scatter_add(1, torch.tensor([[2, 0, 2]]), s.T)
        """,
        x=floats("d", 3), s=floats("n", 3), i=ints("n", 3, low=0, high=4), modes="static dynamic constant dynamic-fp16",
    ),
    "index_add": case(
        """
        x.index_add(1, i, s), torch.index_add(x, -2, i.int(), s, alpha=-0.5), x[0, :, 0].index_add_(0, i, s[0, :, 0])
        x.int().index_add(1, i, s.int(), alpha=3), x.index_add(1, torch.tensor([3, 0, 3]), s[:, :3])
        y = torch.zeros(x.shape[1], 3); y.index_add_(0, i, s[0]); y, torch.zeros(4).index_add(0, i, i * 0 + 1.0)
        s[0, 0, 0] = math.nan; s[0, 1, 1] = math.inf; x.index_add(1, i, s)
        """,
        x=floats("b", "d", 3), s=floats("b", "n", 3), i=ints("n", low=0, high=4),
        modes="static dynamic constant fp16 bf16",
    ),
}  # fmt: skip
CASES = SUMS | {
    "index_copy": case(
        """
        i = (torch.arange(3) + k) % 4; x.index_copy(1, i, s), torch.index_copy(x.long(), -2, i, s.long())
        x.index_copy_(2, torch.tensor([2, 0]), x[..., :2] * 2), torch.zeros(4, 3).index_copy(0, k[None], s[0, :1])
        x.index_copy(2, (k % 3).expand(5), x[..., :1].expand(-1, -1, 5) * 2)
        y = x[0]; y.index_copy_(0, k[None], s[0, :1]); x, (x > 0).index_copy(1, k[None], s[:, :1] > 0)
        """,
        x=floats("b", "d", 3), s=floats("b", 3, 3), k=ints(low=0, high=4),
    ),
    "cumprod": case(
        """
        x.cumprod(-1), torch.cumprod(x, 0), x.round().cumprod(1), x[0, 0, 0].cumprod(0), x[:, :1].cumprod(1)
        i.cumprod(1), i.cumprod(0, dtype=torch.float32), m.cumprod(1), (i * 20).cumprod(1), i.cumprod(1, dtype=i.dtype)
        x[:, 1] = 0; x[0, 3] = math.inf; x.cumprod(1)
        """,
        x=floats("b", 4, "w"), i=ints("b", "n", dtype="int32"), m=bools("b", "n"),
        modes="static dynamic constant fp16 bf16",
    ),
    "searching": case(
        """
        q = s.sort().values; torch.searchsorted(q, v), torch.searchsorted(q, q, right=True), torch.searchsorted(q, q)
        q = s[0].sort().values; torch.searchsorted(q, v, side="right", out_int32=True), torch.searchsorted(q, 0.25)
        torch.searchsorted(s, v, sorter=s.argsort()), torch.searchsorted(i.sort().values, i, side="left")
        at = torch.tensor([-1, 0, 0, 0.5, 2]); torch.bucketize(v.round(), at), torch.bucketize(i, at, right=True)
        v[0, 0] = math.nan; v[1, 1] = -math.inf; torch.bucketize(v, torch.linspace(-2, 2, 101), out_int32=True)
        torch.bucketize(v, torch.arange(s.shape[1]) - 2), torch.bucketize(v, torch.zeros(0))
        """,
        s=floats("b", "w"), v=floats("b", "n"), i=ints("b", "n"),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)


@pytest.mark.parametrize(
    ("case", "mode"), traced_modes({n: dataclasses.replace(c, modes="static dynamic-fp16") for n, c in SUMS.items()})
)
def test_sums_by_sorting_match_torch(case, mode, runner, monkeypatch):
    monkeypatch.setattr(accumulating, "COMPARISONS", 0)
    check(case, mode, runner)
    check_constants(case)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_large_graph_takes_no_more_memory_than_its_messages(dynamic, runner):
    nodes, edges, width = 5000, 40000, 16
    index, messages = np.random.default_rng(0).integers(0, nodes - 9, edges), noise(edges, width)
    index[:3000], messages[-1, 0], messages[-2, 1] = 7, np.nan, np.inf

    def model(library, index, messages):
        return library.zeros(nodes, width).scatter_add_(0, index[:, None].expand_as(messages), messages)

    count = td.Dim("edges", 1, edges, edges) if dynamic else edges
    network = td.trace(lambda *x: model(td, *x), td.Input("i", (count,), "int64"), td.Input("m", (count, width)))
    if not dynamic:
        assert max(np.prod(tuple(raw.shape)) for node in live(network) for raw in node.outputs) == edges * width
    run = runner(network)
    for first in [0, edges - 777][: 1 + dynamic]:
        expected = model(torch, torch.tensor(index[first:]), torch.tensor(messages[first:])).numpy()
        np.testing.assert_allclose(run(index[first:], messages[first:]), expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("comparisons", [0, accumulating.COMPARISONS])
def test_a_computed_index_outside_the_axis_adds_nothing(comparisons, runner, monkeypatch):
    monkeypatch.setattr(accumulating, "COMPARISONS", comparisons)
    inputs = td.Input("i", (6,), "int64"), td.Input("s", (6,))
    run = runner(td.trace(lambda i, s: td.zeros(3).index_add(0, i, s), *inputs))
    assert run(np.int64([-1, 2, 3, 0, 99, 2]), np.float32([1, 2, 4, 8, 16, 32])).tolist() == [8, 0, 34]


def test_a_zero_outlasts_factors_that_overflow(runner):
    x = np.float32([[0, 1e30, -1e30, 1e30, 2], [1e30, 1e30, 0, 3, np.nan]])
    run = runner(td.trace(lambda x: x.cumprod(1), td.Input("x", x.shape)))
    np.testing.assert_array_equal(run(x), torch.tensor(x).cumprod(1).numpy())


def test_a_size_that_peaks_between_the_corners_is_refused_when_it_does(runner):
    network = td.trace(lambda x: x[: x.shape[0] % 8 + 1].cumprod(0), td.Input("x", (td.Dim("n", 9, 9, 17),)))
    run = runner(network, check=False)  # which would meet such a size too
    assert run(np.full(9, 2, np.float32)).tolist() == [2, 4]
    with pytest.raises(td.Error):
        run(np.full(15, 2, np.float32))


def test_boundaries_keep_their_digits_in_sixteen_bits(runner):
    edges, x = np.float32([1000.1, 1000.2, 1000.3, 1e6]), np.float32([1000.15, 1000.25, 9e5, 2e6])
    run = runner(td.trace(lambda x: td.bucketize(x, td.tensor(edges)), td.Input("x", (4,)), precision="fp16"))
    assert run(x).tolist() == [1, 2, 3, 4]
