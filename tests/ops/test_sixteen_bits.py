"""What a 16-bit network must keep of its float32 model. The reference is torch in float32."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import live, noise
from trtdsl import nn

STEPS = np.float32([[998.39, 3.14159, -4097.3], [70001.7, 0.1234567, 515.51]])
ROWS = td.Dim("rows", 1, 2, 2)


def check(runner, source, arrays, precision="fp16", dynamic=False, rtol=0.0, atol=0.0):
    """Compares each line of `source`, an expression, with torch's. `c` is a float32 constant."""
    lines = [line.strip() for line in source.strip().splitlines()]

    def results(library, tensors):
        names = {"torch": library, "F": library.nn.functional, "c": library.tensor(STEPS), **dict(zip(arrays, tensors))}
        return [eval(line, names) for line in lines]

    inputs = [td.Input(n, (ROWS, *a.shape[1:]) if dynamic else a.shape, a.dtype) for n, a in arrays.items()]
    run = runner(td.trace(lambda *tensors: results(td, tensors), *inputs, precision=precision))
    for line, actual, expected in zip(lines, run(*arrays.values()), results(torch, map(torch.tensor, arrays.values()))):
        assert expected.isfinite().all(), line
        np.testing.assert_allclose(actual, expected.numpy(), rtol, atol, err_msg=line)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_float32_survives_moves(runner, precision, dynamic):
    moves = """
        t[:, None]; t[0]; t[:, 1:]; t[:, [2, 0]]; t[i[:, 0]]; t.reshape(-1); t.T; t.T.contiguous().flatten()
        t[None].expand(2, -1, -1); t.repeat(2, 2); t.chunk(3, 1)[1]; t.unbind(1)[2]; t.flip(1); t.roll(1, 1)
        torch.cat([t, t], 1); torch.stack([t, t]); torch.cat([t, c]); t.gather(1, i); t.index_select(1, i[0])
        F.pad(t, (1, 1), value=0.1); F.pad(t, (1, 1), "reflect"); t.tril(); torch.where(i > 0, t, 0.3)
        t.scatter(1, i[:, :1], t[:, 2:]); t.repeat_interleave(2, 1); t.unfold(1, 2, 1); t.clone().detach()[:, 0]
        c[i[:, 0]]; c[: t.shape[0]]; c.gather(1, i); c[0].expand(t.shape[0], -1); c.reshape(t.shape[0], -1)
        c.new_full((t.shape[0],), 998.39); torch.full_like(c, 998.39)[i[:, 0]]; torch.cat([c[: t.shape[0]], t])
    """
    lines = [f"{move.strip()}.float()" for line in moves.strip().splitlines() for move in line.split(";")]
    lines += ["t[:, None].to(torch.float32)", "t[:, None].long()", "t[:, 0].type_as(c)"]
    check(runner, "\n".join(lines), {"t": STEPS, "i": np.int64([[1, 0, 2], [0, 2, 1]])}, precision, dynamic)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_buffer_is_as_exact_at_dynamic_sizes_as_at_static_ones(runner, precision):
    source = """
        c.float()[: t.shape[0]].sin()
        (c[i[:, 0]] * 0.5).cos()
        (c[: t.shape[0]] + c[0]).sin()
    """
    check(runner, source, {"t": STEPS, "i": np.int64([[1], [0]])}, precision, dynamic=True, atol=2e-2)


def test_float32_survives_a_module_of_another_precision(runner):
    class Model(nn.Module):
        def __init__(self):
            self.exact = nn.ReLU()

        def forward(self, t):
            return self.exact(t[:, 1:])[:, None].float()

    net = td.trace(Model(), td.Input("t", STEPS.shape), precision="fp16", module_precision={"exact": "fp32"})
    np.testing.assert_array_equal(runner(net)(STEPS), STEPS[:, None, 1:].clip(0))


def test_a_move_that_feeds_a_layer_stays_in_16_bits():
    embedding, linear = nn.Embedding(5, 2).init_random(), nn.Linear(2, 2).init_random()

    def model(t, i):
        return linear(t.T) + embedding(i).float().sum()

    net = td.trace(model, td.Input("t", (2, 3)), td.Input("i", (1,), "int32"), precision="fp16")
    assert {node.outputs[0].dtype.name for kind in ("SHUFFLE", "GATHER") for node in live(net, kind)[:1]} == {"HALF"}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_type_of_a_float32_constant_is_float32(runner, precision):
    source = """
        (i.type_as(c) * c[0, 1]).sin()
        (i.to(c) * c[0, 1]).sin()
        (i.to(dtype=c.dtype) * c[0, 1]).sin()
        (c.new_tensor([4097.0]) * i).sin()
        (c.new_ones(i.shape[0], 1) * i).sin()
        (c.new_zeros(i.shape) + i).sin()
        (torch.ones_like(i, dtype=c.dtype) * i).sin()
        (torch.zeros_like(c) + i).sin()
        torch.arange(4000, 4000 + i.shape[0], dtype=c.dtype).sin()
        torch.arange(4000, 4000 + i.shape[0]).type_as(c).sin()
    """
    check(runner, source, {"i": np.int64([[3001], [1]])}, precision, dynamic=True, atol=2e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_fully_masked_row_is_finite_however_the_fill_is_written(runner, dynamic):
    masked = """
        x.masked_fill(m == 0, torch.tensor(-1e9))
        x.masked_fill(m == 0, x.new_tensor(-1e9))
        torch.where(m > 0, x, torch.tensor(-1e9))
        torch.where(m > 0, x, torch.tensor([-1e9]))
        torch.where(m > 0, x, torch.tensor(-1e9, dtype=x.dtype))
        torch.where(m > 0, x, torch.full(x.shape, -1e9))
        torch.where(m > 0, x, torch.full_like(x, -1e9))
        torch.where(m > 0, x, x.new_full((1, 4), -1e9))
        torch.where(m > 0, x, -1e9 * torch.ones_like(x))
        x + (1 - m) * -1e9
        x - 1e9 * (1 - m)
        x - 10**9 * (1 - m.long())
        x + (1 - m) * torch.full_like(x, -1e9)
        x * m + (1 - m) * -1e30
        (x[:, None] + ((1 - m) * -1e9)[:, None]) / 2
        x + (1 - m) * torch.finfo(torch.float32).min
        x + torch.where(m > 0, 0.0, -1e9).to(x.dtype)
        x + torch.zeros_like(x).masked_fill(m == 0, torch.tensor(-1e9))
        x + torch.full((2, 4), -1e9, dtype=x.dtype).triu()
        x + (1 - torch.tensor([[0], [1]]).to(x.dtype)) * -1e9
    """
    lines = [f"({line.strip()}).softmax(-1)" for line in masked.strip().splitlines()]
    lines += ["(x + (1 - m) * -1e9).log_softmax(-1).exp()", "((y := x + (1 - m) * -1e9) - y.amax(-1, True)).exp()"]
    arrays = {"x": noise(2, 4), "m": np.float32([[0, 0, 0, 0], [1, 1, 0, 0]])}
    check(runner, "\n".join(lines), arrays, dynamic=dynamic, atol=2e-3)


def test_a_fill_that_comes_in_with_an_input(runner):
    source = """
        (x @ x.T + m).softmax(-1)
        (x @ x.T + m[0] - x[:, :2]).float().softmax(-1)
        m.softmax(-1)
    """
    check(runner, source, {"x": noise(2, 4), "m": np.float32([[-1e9, -1e9], [0, -1e9]])}, atol=2e-3)


def test_a_constant_that_overflows_fp16_reads_as_infinite():
    x = td.tensor([1e9, 1.0]).half()[None]
    assert x.dtype == x.numpy().dtype == td.float16
    assert x.tolist() == [[np.inf, 1]]


def test_an_epsilon_keeps_zero_away(runner):
    source = """
        x.clamp(min=1e-10).log10()
        x.clamp(1e-10, 1e3).T.log2()
        (x + 1e-12).log()
        (x + 1e-12).relu().log()
        torch.maximum(x, torch.full_like(x, 1e-10)).log()
        (x + x.new_tensor(1e-10)).log()
        x * (x + 1e-9).log()
        x / (x.sum(1, True) + 1e-9)
        x / x.norm(dim=1, keepdim=True).clamp(min=1e-12)
        x * (x.var(1, keepdim=True) + 1e-12).rsqrt()
        x * (1 / (x + 1e-12))
        (x + 1e-9) / (2 * x + 1e-9)
    """
    check(runner, source, {"x": np.float32([[0, 0, 0], [0, 1, 4]])}, rtol=3e-3, atol=1e-6)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_hand_written_norm_does_not_overflow(runner, dynamic):
    source = """
        x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        x / (x * x).sum(-1, keepdim=True).sqrt()
        x * (x.square().mean(-1, keepdim=True) + 1e-3) ** -0.5
        (d := x - x.mean(-1, keepdim=True)) / torch.sqrt((d**2).mean(-1, keepdim=True) + 1e-5) * 2 + 1
        (x[:, 0] ** 2 + x[:, 1] ** 2).sqrt()
        x.abs().pow(4).sum(-1).pow(0.25)
        x**2 / (x**2).sum(-1, keepdim=True)
        (x**2).log()
        (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
        x * (x.var(-1, keepdim=True, unbiased=False) + 1e-3) ** -0.5
        x.T / torch.var_mean(x.T, 0)[0].sqrt()
        x / ((x - 1) * (x - 1)).mean(-1, True).sqrt()
        x / (x * x.abs()).abs().sum(-1, True).sqrt()
        (x[:, 0] * x[:, 0] + x[:, 1] * x[:, 1]).sqrt()
        x / x.float().pow(2).mean(-1, True).to(x.dtype).sqrt()
        x / x.pow(2).cumsum(-1).sqrt()
        x / x.pow(2).amax(-1, True).relu().sqrt()
        F.avg_pool1d(x[None].abs().clamp(min=1e-6).pow(3), 2).pow(1 / 3)
    """
    check(runner, source, {"x": np.float32([[300, -300, 300, -300], [1, 2, -3, 5]])}, dynamic=dynamic, rtol=3e-3)


def test_a_hand_written_norm_hands_on_16_bits():
    def model(x):
        normed = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        assert normed.dtype == td.float16
        return (normed - x**3).tanh()

    net = td.trace(model, td.Input("x", (2, 4)), precision="fp16")
    assert [node.outputs[0].dtype.name for node in live(net, "ELEMENTWISE")[-3:]] == ["HALF"] * 3


def test_a_gate_stays_in_16_bits_though_a_norm_follows():
    def model(x):
        x = x.tanh()
        for _ in range(3):
            x = x + x * (x * x.sigmoid()).mean(-1, True).sigmoid()
        return x / x.var(-1, keepdim=True).sqrt()

    net = td.trace(model, td.Input("x", (2, 4)), precision="fp16")
    assert [node.outputs[0].dtype.name for node in live(net, "ELEMENTWISE")[:9]] == ["HALF"] * 9
    assert len(live(net, "REDUCE")) == 5


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_indices_beside_scores_stay_exact(runner, precision):
    source = """
        torch.stack([(top := x.relu().topk(2)).values, top.indices], -1)
        torch.cat([x.relu().amax(1, True), x.argmax(1, True)], 1)
        torch.cat([x.relu().amax(1, True), x.argmax(1, True).to(x.dtype)], 1) * (x.amax(1, True) > 0)
        torch.cat([x.relu().amax(1, True), x.argmax(1, True).type_as(x)], 1)[:, 1].long()
        torch.where(x.amax(1) > 3, x.argmax(1), x.amax(1))
        torch.stack([x[0].relu(), torch.arange(5000)])
    """
    x = np.zeros((2, 5000), np.float32)
    x[0, [4099, 2049]], x[1, [257, 4999]] = (4, 3), (2, 1)
    check(runner, source, {"x": x}, precision)


def test_indices_written_beside_scores_stay_exact(runner):
    def model(x):
        rows = x.new_zeros(1, 2)
        rows[:, 0], rows[:, 1] = x.max(1)
        return rows

    x = np.float32(np.arange(5000) == 4099)[None]
    assert runner(td.trace(model, td.Input("x", x.shape), precision="fp16"))(x).tolist() == [[1, 4099]]


def test_rounding_to_decimals_does_not_overflow(runner):
    x = np.float32([[100.25, -70.5, 3.140625], [0.5, 1024, -0.125]])
    check(runner, "x.round(decimals=3)\nx.round(decimals=6)\nx.round(decimals=-1)", {"x": x}, rtol=1e-3)


def test_a_formula_is_rounded_once(runner):
    source = """
        x.lerp(y, 0.25)
        x.lerp(y, 1.0)
        x.lerp(y, (x != 0).float())
        torch.addcmul(x, x, y, value=2**-20)
        x.add(y, alpha=2)
        x.sub(y, alpha=-2)
    """
    check(runner, source, {"x": np.float32([[40000, -12]]), "y": np.float32([[-40000, 2**-9]])}, rtol=1e-3)
