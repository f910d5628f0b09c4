"""Integers where floats are usual, tensors with no axis or no element, and extreme values."""

import math

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.ops.harness import bools, case, check, check_constants, constant_modes, floats, ints, traced_modes

EXACT = "static dynamic constant"
CASES = {
    "ranges": case(
        """
        torch.linspace(0.5, 7.9, 5, dtype=torch.int64), torch.linspace(-4.3, 3.7, 9, dtype=torch.int32)
        torch.linspace(0.9, 2.1, 1, dtype=torch.int64), torch.linspace(0.5, 1.5, 0), torch.linspace(2, -3.5, 4)
        torch.linspace(0.5, 7.9, n, dtype=torch.int64), torch.linspace(-4.3, n, 3, dtype=torch.int32)
        torch.arange(0.5, 4.2, dtype=torch.int64), torch.arange(-2.5, 3.1, dtype=torch.int32)
        torch.arange(0.5, 4.2, 1.5, dtype=torch.int32), torch.arange(3.7, dtype=torch.int32)
        torch.arange(0.5, n, 1.5, dtype=torch.int32), torch.arange(-2.5, n, dtype=torch.int32)
        torch.arange(n / 2, dtype=torch.int32), torch.full((n,), 2.7, dtype=torch.int64)
        """,
        setup="n = x.shape[0]", x=floats("n"), modes=EXACT,
    ),
    "integers": case(
        """
        k.square(), torch.square(k), k**2, k**1, k**0, i**5, i.sign()
        torch.baddbmm(i[..., :1], i, i.mT), torch.baddbmm(i[..., :1], i, i.mT, beta=2.5, alpha=-1.5)
        torch.addmm(i[0, 0, :3], i[0], i[0].T, beta=0.6, alpha=3), torch.addcmul(i, i, i, value=2.5)
        (l * 2**24 + 1) @ l.mT, i[0] @ i[0, 0], torch.dot(l[0], l[1]), F.linear(i, i[0])
        torch.einsum("bij,bkj->ik", i, i), torch.einsum("bij->j", i), torch.outer(l[0], l[1])
        i & i.flip(1), i | 6, 5 ^ i, l & -4, (l * 2**40) | l.flip(1), l ^ (l > 0), F.threshold(i, 0.5, 2.5)
        k & False, True | k, k[0] & torch.tensor([[False]]), torch.logical_or(i, torch.tensor(2)), k.sign()
        F.local_response_norm(i[:, :0].long(), 1), F.cosine_similarity(i, i.flip(1) + 0.5)
        F.max_pool2d(i + 2**30, 2, 1, 1), F.max_pool2d(l[None] - 2**60, (1, 3), 2, ceil_mode=True)
        i.repeat_interleave(torch.tensor([2, 0, 1]), 1), F.local_response_norm(i.long(), 2, alpha=0.1)
        """,
        i=ints("b", 3, 4, dtype="int32"), l=ints("b", 4), k=bools("b", 4), modes=EXACT,
    ),
    "no axes": case(
        """
        s.topk(1), s.topk(1, 0, False), s.sort(), s.sort(0, True), s.argsort(), s.roll(1), s.unfold(0, 1, 1)
        s.gather(0, z), s.gather(0, z.expand(3)), x[0].gather(0, z), s.index_select(0, z), s.index_select(-1, z[None])
        s.scatter(0, z, s * 2), x[0].scatter(0, z, 2.0), s.take_along_dim(z), s.cumsum(0), s.softmax(0), s.argmax(0)
        """,
        s=floats(), z=ints(low=0, high=1), x=floats("b", 4), modes=EXACT,
    ),
    "no elements": case(
        """
        e.roll(1), e.roll(2, 1), e.roll((1, 2), (0, 1)), e.flip(1), e.sort(), e.sort(0), x.topk(0)
        e.sum(1), e.prod(1), e.mean(1), e.any(1), e.all(1), e.logsumexp(1), e.log_softmax(1), e.norm(dim=1)
        x.gather(1, e.long()), x.scatter(1, e.long(), e), x.any(()), x.all(())
        """,
        setup="e = x[:, :0]", x=floats("b", 4), modes=EXACT,
    ),
    "norms": case(
        """
        torch.linalg.norm(x, 1), torch.linalg.norm(x, -1, keepdim=True), torch.linalg.norm(x, math.inf, (1, 0))
        """,
        x=floats("b", 4),
    ),
    "remainders": case(
        """
        x % 0.3, x % -0.3, x.fmod(p), x // 0.3, x // -p, 7 % p, x % 2, x // -4, (x * 1000) % 0.7
        """,
        x=floats("b", 4), p=floats(4, low=0.5, high=2), modes=EXACT,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)


def _both_ways(runner, model, *arrays, **options):
    """The results from a network, and from constants."""
    network = td.trace(model, *(td.Input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)), **options)
    return runner(network)(*arrays), [x.numpy() for x in model(*map(td.tensor, arrays))]


@pytest.mark.parametrize(("precision", "dtype", "reach"), [("fp32", np.float32, 100), ("fp16", np.float16, 12)])
def test_remainders_are_exact_at_any_size(runner, precision, dtype, reach):
    generator = np.random.default_rng(0)
    a, b = np.ldexp(generator.uniform(0.5, 1, (2, 999)), generator.integers(-reach, reach, (2, 999))).astype(dtype)
    a[::2], b[::3] = -a[::2], -b[::3]
    for results in _both_ways(runner, lambda a, b: [a.fmod(b), a % b], a, b, precision=precision):
        # A float32 output keeps the digits that numpy's float16 rounds away.
        np.testing.assert_array_equal(np.asarray(results, dtype), [np.fmod(a, b), a % b])


def test_arange_counts_with_the_fractions_in_int64_too():
    """As torch 2.14 does. 2.11 drops them first, in that type alone."""
    assert td.arange(0.5, 4.2, 1.5, dtype=td.int64).tolist() == [0, 1, 2]
    assert td.arange(3.7, dtype=td.int64).tolist() == [0, 1, 2, 3]


def test_zeros_and_infinities_give_what_they_give_in_torch(runner):
    def model(a, b):
        return [a.atan2(b), a.fmod(b), a % b, a // b, a.sign()]

    values = np.float32([0, -0.0, 1, -0.1, math.inf, -math.inf, math.nan])
    a, b = values.repeat(len(values)), np.tile(values, len(values))
    a[-1], b[-1] = 1, 0.1
    for results in _both_ways(runner, model, a, b):
        for have, want in zip(results, model(torch.tensor(a), torch.tensor(b))):
            np.testing.assert_allclose(have, want, rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("td.linspace(0, 1, -1)", "steps can't be negative"),
        ("td.linspace(0, 1, 2.5)", "whole number"),
        ("td.arange(0, math.inf)", "finite numbers"),
        ("td.eye(-1)", "sizes of 0 or more"),
        ("x.sum().topk(2)", "can't take 2"),
        ("x.sum().split(1)", "out of range"),
        ("x.sum().gather(0, x.long())", "same rank"),
        ("x.scatter(0, x, x)", "must hold integers"),
        ("x.roll(0.5, 0)", "whole number"),
        ("x.repeat_interleave(td.tensor([1, 2, 3]), 0)", "each of 2 slices"),
        ("td.einsum(x, 'ij')", "equation as a string"),
    ],
)
def test_what_torch_refuses_is_explained(line, cause):
    with pytest.raises(td.Error, match=cause):
        td.trace(lambda x: eval(line, {"td": td, "math": math, "x": x}), td.Input("x", (2, 2)))
