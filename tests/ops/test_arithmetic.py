"""Operators, functions of one tensor, and type promotion."""

import pytest

from tests.ops.harness import bools, case, check, check_constants, constant_modes, floats, ints, traced_modes

EXACT = "static dynamic constant"
CASES = {
    "operators": case(
        """
        x + y, x - y, x * y, x / p, -x, +x, abs(x)
        x + 2, 2 + x, x - 0.5, 1 - x, 3 * x, x / 4, 2 / p, x * True
        x**2, x**3, p**0.5, p**-1, 2**x, p**y, x**0, x**1, x**4, x**-2.0 * x**2
        x + np.float32(2), x * np.int64(3), x + torch.tensor([1.0, 2.0, 3.0])[:, None]
        torch.add(x, y, alpha=2), torch.sub(x, y, alpha=0.5), x.mul(y), x.div(p), torch.true_divide(x, 2)
        torch.maximum(x, y), torch.minimum(x, y), torch.max(x, y), x.min(y)
        x.clamp(-0.5, 0.5), x.clamp(min=0), x.clip(max=y), x.clamp_min(0.25), x.clamp_max(0.25), x.clamp(1, 0)
        torch.lerp(x, y, 0.25), torch.addcmul(x, y, p, value=0.5)
        x == y, x != y, x < y, x <= 0.5, x > 0, x >= y, 0 < x
        torch.where(x > 0, x, y), torch.where(x > 0, 1.0, 0.0), torch.where(k, x, 2), x.where(k, y)
        x.masked_fill(k, 3), x.masked_fill(k, float("-inf")), x.masked_fill(~k, torch.tensor(2.0))
        x * s, s + s, s * 2, x * k, x + (1.0 - k.float()) * -1e4
        """,
        x=floats("b", 3, "w"), y=floats(3, 1), p=floats("w", low=0.5, high=2), k=bools("b", 1, "w"), s=floats(),
        modes="static dynamic constant fp16 bf16",
    ),
    "division": case(
        """
        i / 2, i // 2, i % 3, i % -3, i // j, i % j, i / j, 20 // j, 20 % j, -i // j
        torch.div(i, j, rounding_mode="trunc"), torch.div(i, j, rounding_mode="floor"), torch.fmod(i, j)
        x // 0.75, x % 0.75, torch.fmod(x, 0.75), torch.div(x, 0.75, rounding_mode="trunc"), i // 0.5, i % 2.5
        i**2, i**0, j**3, i**0.0, j**0.5, 2.0**j, i.abs(), i.sign(), -i, i.floor(), i.round(), i.square()
        i.long() // j, i.long() % 4, i.long() * 2**33, i.clamp(-2, 3), i.clamp(min=0.5), ~i
        """,
        i=ints("b", 6, dtype="int32"), j=ints(6, low=1, high=5, dtype="int32"), x=floats("b", 6), modes=EXACT,
    ),
    "promotion": case(
        """
        i + l, i + 1, i + 1.5, i + x, i * h, h + x, h + 1, h * 0.5, h + g, g * 2, l + h, k + k, k * k, k + 1, k * 0.5
        i + torch.tensor(2), h * torch.tensor(2.0), i * torch.tensor(0.5), k + torch.tensor(3), i == x, k == i
        h * torch.tensor([1.0, 2.0, 3.0, 4.0]), h * x.sum(), i + l.sum(), g + i
        torch.cat([i, l]), torch.cat([x, h]), torch.cat([i, x]), torch.stack([k, k]), torch.cat([k, i])
        torch.where(k, i, 0.5), torch.where(k, i, l), torch.where(k, 1, 0)
        torch.where(k, k, False), torch.where(k, h, x)
        x.long(), x.int(), x.bool(), i.bool(), k.float(), k.long(), l.int(), x.half(), x.bfloat16(), h.float(), g.half()
        x.to(torch.float16), x.to(dtype=torch.int32), x.to(h), i.type_as(x), x.to("cpu"), x.type(torch.int64)
        x.to(x.device, torch.half), x.to(device=x.device, dtype=i.dtype), x.contiguous(), x.detach(), x.cpu()
        k & k.flip(1), k | (x > 0), k ^ (i > 0), ~k, k.logical_not(), torch.logical_and(x, i), torch.logical_xor(k, i)
        i.sqrt(), i.sigmoid(), k.exp(), i.sum(), k.sum(), h.sum(), k.any(), i.max(), i.relu(), i.masked_fill(k, 2)
        """,
        setup="h, g = x.flip(1).half(), x.roll(1, 1).bfloat16()", x=floats("b", 4),
        i=ints("b", 4, dtype="int32"), l=ints("b", 4), k=bools("b", 4), modes=EXACT,
    ),
    "bytes": case(
        """
        u.permute(0, 3, 1, 2).float() / 255, u.permute(0, 3, 1, 2) / 255.0
        u[..., [2, 1, 0]].float(), u.flip(-1).float()
        (u.float() - torch.tensor([123.0, 117.0, 104.0])) / 58, u.long(), u.int(), u.half(), u.bfloat16(), u.bool()
        u, u[:, 1:3], u.reshape(-1, 3), torch.cat([u, u], -1), F.pad(u, (0, 0, 1, 1), value=114)
        u + 100, u - 100, u * 3, u // 2, u > 128, u == u.flip(1), u.clamp(16, 235), torch.where(u > 9, u, 0)
        u.sum(), u.amax(-1), u.argmax(-1), u.float().mean((1, 2))
        (u.float() * 0.75).round().clamp(0, 255).to(torch.uint8), (u / 2).byte(), (u > 9).byte(), (u.int() // 2).byte()
        (u.int() * 3).byte().float(), (u / 3).byte() * 1.5
        (u.int() - 100).to(torch.int8).int(), u.to(torch.int8).float()
        """,
        u=ints("b", "h", 4, 3, low=0, high=256, dtype="uint8"), modes=EXACT,
    ),
    "unary": case(
        """
        x.exp(), p.log(), p.sqrt(), p.rsqrt(), p.reciprocal(), x.erf(), x.square(), x.exp2(), p.log2(), p.log10()
        x.sin(), x.cos(), u.tan(), x.sinh(), x.cosh(), x.tanh(), u.asin(), u.acos(), x.atan(), x.asinh(), u.atanh()
        (p + 1).acosh(), p.log1p(), x.expm1(), (x * 1e-3).log1p() * 1e3, (x * 1e-3).expm1() * 1e3
        x.ceil(), x.floor(), x.round(), (x.mul(2).round() / 2).round(), x.trunc(), x.sign(), x.neg(), x.abs()
        torch.atan2(x, u), torch.atan2(x, torch.zeros_like(x)), torch.atan2(torch.zeros_like(x), x)
        v = x.log() / (u > 0); v.isnan(), v.isinf(), v.isfinite(), v.nan_to_num(1.0, 2.0, -2.0)
        """,
        x=floats("b", "w"), p=floats("b", "w", low=0.1, high=3), u=floats("b", "w", low=-0.9, high=0.9),
    ),
    "activations": case(
        """
        F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.celu(x, 2.0), F.selu(x), F.silu(x), F.mish(x)
        F.gelu(x), F.gelu(x, approximate="tanh"), torch.sigmoid(x), torch.tanh(x), F.softsign(x), F.tanhshrink(x)
        F.hardtanh(x, -2, 3), F.hardsigmoid(x), F.hardswish(x), F.hardshrink(x), F.softshrink(x, 1.0)
        F.softplus(x), F.softplus(x * 8), F.softplus(x, 2, 5), F.logsigmoid(x), F.logsigmoid(x * 16), F.mish(x * 16)
        F.threshold(x, 0.5, 7), F.glu(x, 1), F.prelu(x, torch.tensor([0.1, 0.2, 0.3, 0.4])), F.dropout(x, 0.5, False)
        F.softmax(x, 1), x.softmax(-1), torch.softmax(x, 0), F.softmin(x, 1), F.log_softmax(x * 16, -1)
        x.softmax(1, torch.float32), torch.log_softmax(x, 1, torch.float32), F.softmax(x, dim=1, dtype=torch.float32)
        """,
        x=floats("b", 4, "w", low=-7, high=7), modes="static dynamic constant fp16 bf16",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)
