"""Reductions, sorting and matrix products."""

import pytest

from tests.ops.harness import bools, case, check, check_constants, constant_modes, floats, ints, traced_modes

CASES = {
    "reductions": case(
        """
        x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.mean(), x.mean([1, 2]), x.mean(-1, True), x.prod(1)
        x.sum(axis=1), x.mean(axis=(1, 2), keepdims=True), torch.cat([x, x], axis=1)
        x.amax(1), x.amin((0, 2), True), x.max(), x.min(), x.max(1), x.min(-1, keepdim=True), x.max(dim=2).values
        x.argmax(), x.argmax(1), x.argmin(-1, keepdim=True), x.round().argmax(2), x.argmax(keepdim=True)
        x.var(), x.var(1), x.var((1, 2), unbiased=False, keepdim=True), x.std(-1), x.std(2, correction=0), x.var(False)
        x.norm(), x.norm(dim=1), x.norm(1, -1, True), x.norm(math.inf, 1), x.norm(3, (1, 2)), x.logsumexp(1)
        torch.var_mean(x, 1), torch.std_mean(x, (1, 2), False, True)
        torch.linalg.norm(x, dim=1), torch.linalg.vector_norm(x, 1)
        (x > 1).any(), (x > 1).any(1), (x > -1).all(-1, True), (x > 0).sum(1), (x > 0).float().mean(), (x > 0).cumsum(2)
        x.cumsum(1), x.cumsum(-1), x.cumsum(0), x.sum().sum(), x.sum().max(), x.sum(1, dtype=torch.float32)
        x.diff(), x.diff(2, 1), torch.diff(x, dim=0, prepend=x[:1] * 2, append=x), (x > 0).diff(), i.diff(), x.diff(0)
        i.sum(1), i.prod(0), i.max(1), i.amin()
        i.argmax(0), i.cumsum(1), i.long().amax(1), i.mean(1, dtype=torch.float32)
        F.normalize(x), F.normalize(x, 1, -1), F.cosine_similarity(x, x.flip(0)), F.normalize(x * 0)
        """,
        x=floats("b", 4, "w"), i=ints("b", 4, dtype="int32"), modes="static dynamic constant fp16 bf16",
    ),
    "sorting": case(
        """
        z = (x * 4).round() + torch.arange(x.shape[-1]) / 16; z.topk(3), z.topk(2, largest=False), z[0, 0].topk(2)
        z = (x * 4).round() + torch.arange(x.shape[-1]) / 16; z.sort(), z.argsort(descending=True), z.topk(x.shape[0])
        x.topk(2, 1).values, x.sort(0).values, x.topk(1, dim=0)[0], i.topk(2).values, i.long().sort(1).values
        """,
        x=floats("b", 4, "w"), i=ints("b", 4, dtype="int32"),
    ),
    "products": case(
        """
        x @ m, x @ x.mT, x @ v, v @ m, v @ v, m.T @ x.mT, v @ x.mT, x[:, None] @ x.mT, x @ torch.eye(4)
        torch.mm(m.T, m), torch.bmm(x, x.mT), torch.dot(v, v), torch.outer(v, x[0, :, 0])
        torch.addmm(m[0], x[0], m, beta=0.5, alpha=2), torch.baddbmm(x[..., :1], x, x.mT, beta=0)
        F.linear(x, m.T), F.linear(x, m.T, m[0]), F.linear(v, m.T), F.linear(x, torch.ones(2, 4), torch.ones(2))
        torch.einsum("bnc,cd->bnd", x, m), torch.einsum("bic,bjc->bij", x, x), torch.einsum("...c,c", x, v)
        torch.einsum("bnc->cb", x), torch.einsum("ii->i", m[:3]), torch.einsum("ii", m[:3]), torch.einsum("i,j", v, v)
        torch.einsum("bnc,cd,ed->bne", x, m, m), torch.einsum("b n c, b n c -> b n", [x, x])
        """,
        x=floats("b", "n", 4), m=floats(4, 3), v=floats(4), products=True, modes="static dynamic constant fp16 bf16",
    ),
    "attention": case(
        """
        F.scaled_dot_product_attention(q, k, v), F.scaled_dot_product_attention(q, k, v, scale=0.5)
        F.scaled_dot_product_attention(q, k, v, is_causal=True), F.scaled_dot_product_attention(q[0], k[0], v[0])
        F.scaled_dot_product_attention(q, k, v, mask), F.scaled_dot_product_attention(q, k, v, bias)
        F.scaled_dot_product_attention(q, k, v, bias.masked_fill(mask, -math.inf))
        F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True)
        (q @ k.mT).masked_fill(mask & (torch.arange(k.shape[2]) > 0), -1e9).softmax(-1) @ v
        """,
        q=floats("b", 4, "n", 8), k=floats("b", 4, "m", 8), v=floats("b", 4, "m", 8), mask=bools("b", 1, "n", "m"),
        bias=floats("n", "m"), products=True, modes="static dynamic constant fp16 dynamic-fp16 bf16",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)
