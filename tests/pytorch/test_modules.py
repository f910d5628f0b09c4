"""torch's own modules and functions, traced as they are."""

import dataclasses
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import trtdsl as td
from tests.ops.harness import randomized
from tests.pytorch.support import BATCH, LENGTH, Forward, assert_same, data, largest_error
from tests.support import live, relative_error
from trtdsl import backend

SEQUENCE = td.Input("x", (BATCH, LENGTH, 8))
PICTURE = td.Input("x", (BATCH, 4, td.Dim("height", 6, 8, 12), td.Dim("width", 6, 8, 12)))


def causal(x):
    return nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)


def padding(x):
    return (x[..., 0] > 0.5) & (torch.arange(x.shape[1]) > 0)


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options), 2)


def steps(m, x):
    state = None
    for index in range(3):
        state = m(x.mean(1) * index, state)
    return state


SEQUENCES = {
    "attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), lambda m, x: m(x, x, x)),
    "attention with masks": (
        lambda: nn.MultiheadAttention(8, 2, batch_first=True),
        lambda m, x: m(x, x, x, padding(x), False, causal(x) < 0),
    ),
    "cross attention": (
        lambda: nn.MultiheadAttention(8, 2, kdim=4, vdim=4, add_bias_kv=True, add_zero_attn=True),
        lambda m, x: m(x, x[..., :4], x[..., 4:], average_attn_weights=False),
    ),
    "encoder": (lambda: encoder(activation="gelu"), lambda m, x: m(x, causal(x))),
    "padded encoder": (encoder, lambda m, x: m(x, src_key_padding_mask=padding(x)) * ~padding(x)[..., None]),
    "transformer": (
        lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True),
        lambda m, x: m(x, x * 2, tgt_mask=causal(x)),
    ),
    "LSTM": (lambda: nn.LSTM(8, 6, 2, bidirectional=True, batch_first=True, dropout=0.5), lambda m, x: m(x)),
    "projected LSTM": (lambda: nn.LSTM(8, 6, proj_size=4, bias=False, batch_first=True), lambda m, x: m(x)),
    "GRU": (lambda: nn.GRU(8, 8, batch_first=True), lambda m, x: m(x, x.mean(1)[None])),
    "RNN": (lambda: nn.RNN(8, 6, nonlinearity="relu", batch_first=True), lambda m, x: m(x)),
    "LSTM cell": (lambda: nn.LSTMCell(8, 6), steps),
    "GRU cell": (lambda: nn.GRUCell(8, 6, bias=False), steps),
    "RNN cell": (lambda: nn.RNNCell(8, 6), steps),
}


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("name", SEQUENCES)
def test_sequence_modules(name, runner):
    create, call = SEQUENCES[name]
    model = randomized(Forward(lambda self, x: call(self.inner, x), inner=create()))
    run = runner(td.trace(model, SEQUENCE))
    assert_same(run, model, data(3, 7, 8))
    assert_same(run, model, data(1, 1, 8))


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("name", ["attention with masks", "transformer", "LSTM", "GRU", "LSTM cell"])
def test_sequence_modules_in_fp16(name, runner):
    create, call = SEQUENCES[name]
    model = randomized(Forward(lambda self, x: call(self.inner, x), inner=create()))
    assert_same(runner(td.trace(model, SEQUENCE, precision="fp16")), model, data(3, 7, 8), limit=5e-3)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2


def written(x):
    out = torch.zeros(3, 4)
    row, column = out[1], out[:, 2]
    out[0] = x.mean((0, 2, 3))
    row.copy_(x.amax((0, 2, 3)))
    column += 1
    return out, column * 2, out.sum()


def written_later(x):
    table = torch.ones(4)
    view = table.expand(x.shape[0], 4)
    table *= 3
    return view * x.mean((2, 3))


def with_out(x):
    out = torch.empty_like(x)
    torch.add(x, 1, out=out)
    return out


BOXES = torch.tensor([[0, 0.5, 1, 5, 4.5], [0, 2, 2, 3, 5]])
KERNEL = data(2, 4, 3, 3, seed=1)
CODE = {
    "sizes": lambda x: x.view(x.size(0), -1)[:, : x.shape[2] * 2] * x.shape[3] ** -0.5 + torch.ones(x.shape[0], 1),
    "fractions of sizes": lambda x: F.interpolate(x, (math.ceil(x.shape[2] / 3), round(x.shape[3] * 0.75))),
    "sizes as data": lambda x: (
        torch.tensor(x.shape[2:]) * torch.arange(x.shape[0])[:, None] + torch.sym_max(x.size(2), 8)
    ),
    "a constant's dynamic slice": lambda x: x + torch.linspace(0, 1, 20, device=x.device, dtype=x.dtype)[: x.shape[3]],
    "types": lambda x: (x.type(torch.FloatTensor), (x * 9).to(torch.int32).type(x.type()), KERNEL.type_as(x) + x.sum()),
    "checks": lambda x: x * (isinstance(x, torch.Tensor) and torch.is_tensor(x) and x.dtype.is_floating_point),
    "writes to a tensor that torch made": written,
    "torch's write to what we have read": written_later,
    "out=": with_out,
    "in place": lambda x: torch.relu_(x * 1).add_(1) + F.leaky_relu_(x * 2) + F.silu(x.clone(), inplace=True),
    "operators": lambda x: (2 - x, 2 / (x + 9), 2**x, -x, x // 0.37, ~(x > 0) | (x < -1), KERNEL[0, 0, 0, 0] * x),
    "named results": lambda x: (x.max(1).values, torch.topk(x, 2, 1).indices),
    "functions that torch wrote in Python": lambda x: (F.lp_pool2d(x, 2, 2), F.softmin(x, 1), x.norm(dim=1)),
    "constants that only torch can compute": lambda x: x * torch.linalg.det(x.new_ones(2, 2).triu() * 2),
    "aliases": lambda x: (
        x.absolute(),
        torch.special.expit(x),
        torch.less(x, 0),
        x.swapdims(1, 2),
        x.ravel(),
        x.frac(),
    ),
    "small functions": lambda x: (
        torch.addcdiv(x, x, x + 9, value=2),
        torch.rsub(x, 1, alpha=2),
        x.erfc(),
        (x > 0).long().erfc(),
        torch.hypot(x, x + 1),
        x.sigmoid().logit(1e-2) + x.logit(0.6),
        (x > 0).count_nonzero(1),
        x.deg2rad() + x.rad2deg(),
        x.fliplr() + x.flipud(),
        x.rot90(3, (2, 3)),
        x.angle(),
        torch.cdist(x[0], x[0, :, :3]),
        torch.tensordot(x, KERNEL, ([1], [1])),
        torch.layer_norm(x.movedim(1, -1), (4,)),
        F.rrelu(x),
        F.alpha_dropout(x),
    ),
    "a matrix and a vector": lambda x: x[0, :, 0].T.mv(KERNEL[0, :, 0, 0]),
    "an autograd function": lambda x: Doubled.apply(x),
    "checkpointing": lambda x: checkpoint(torch.tanh, x, use_reentrant=False),
    "a module made in forward": lambda x: nn.Sequential(nn.ReLU(), nn.Softmax(1))(x),
    "a random number that isn't used": lambda x: (torch.rand([]), x + 1)[1],
    "an assertion about values": lambda x: (torch._assert((x < 99).all(), "too large"), x + 1)[1],
    "pooling indices": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "fold": lambda x: F.fold(F.unfold(x, 3), x.shape[2:], 3),
    "accumulation": lambda x: (
        torch.zeros(3).index_add_(0, torch.tensor([0, 2, 0, 2]), x.mean((0, 2, 3))),
        x.scatter_add(1, (x > 0).long(), x),
        x.cumprod(1),
        torch.searchsorted(torch.tensor([-1.0, 0, 1]), x),
    ),
    "a spectrogram": lambda x: (
        torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True)[..., :-1].abs() ** 2
    ),
    "roi_align": lambda x: torchvision.ops.roi_align(x, BOXES, 2, 1.0, 2, aligned=True),
    "deform_conv2d": lambda x: torchvision.ops.deform_conv2d(x, x[:, :1].repeat(1, 18, 1, 1), KERNEL, padding=1),
}


@pytest.mark.parametrize("name", CODE)
def test_code_as_people_write_it(name, runner):
    model = Forward(lambda self, x: CODE[name](x))
    assert_same(runner(td.trace(model, PICTURE)), model, data(3, 4, 7, 10))


@pytest.mark.parametrize(
    ("code", "values", "precision"),
    [
        (torch.erfc, [-3, 0.5, 2, 2.01, 3, 6, 9, math.inf, -math.inf, math.nan], "fp32"),
        (torch.angle, [-1, 0, 1, math.nan], "fp32"),
        (lambda x: torch.hypot(x[:, None], x), [0, 1e-30, -3, 1e30, -math.inf, math.nan], "fp32"),
        (lambda x: torch.addcdiv(x, x, x.flip(0), value=2**-10), [40000, 2**-6], "fp16"),
        (lambda x: torch.rsub(x, x, alpha=2), [40000], "fp16"),
    ],
)
def test_extreme_values(code, values, precision, runner):
    x = torch.tensor(values, dtype=torch.float32)
    run = runner(td.trace(Forward(lambda self, x: code(x)), x, precision=precision))
    rtol = 5e-5 if precision == "fp32" else 1e-3
    torch.testing.assert_close(torch.as_tensor(run(x.numpy())), code(x), rtol=rtol, atol=0, equal_nan=True)


def test_len_of_a_dynamic_batch():
    class Flat(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1) * len(x.shape)

    assert_same(td.trace(model := Flat().eval(), SEQUENCE).simulate, model, data(3, 7, 8))
    assert "len" not in globals()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_function_is_traced_from_its_source():
    def ramp(x: torch.Tensor) -> torch.Tensor:
        return torch.arange(x.size(1))

    scripted = torch.jit.script(ramp)
    model = Forward(lambda self, x: x + scripted(x)[:, None])
    assert_same(td.trace(model, SEQUENCE).simulate, model, data(3, 7, 8))


REPARAMETRISED = {
    "old weight_norm": nn.utils.weight_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.parametrize("name", REPARAMETRISED)
def test_parametrizations_run_and_refit(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        model, other = (nn.Sequential(REPARAMETRISED[name](nn.Conv2d(4, 3, 3)), nn.BatchNorm2d(3)) for _ in range(2))
    network = td.trace(randomized(model), PICTURE)
    assert "(folded)" in str(network.summary())
    refitted = td.Network(network._with_weights(randomized(other, seed=1).state_dict()))
    assert_same(network.simulate, model, data(3, 4, 7, 10))
    assert_same(refitted.simulate, other, data(3, 4, 7, 10))


def small_model(seed=0):
    layers = nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.Conv2d(16, 16, 1), nn.AdaptiveAvgPool2d(1)
    return randomized(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)), seed)


def test_hooks_run():
    model, seen = small_model(), []
    model[0].register_forward_pre_hook(lambda module, args: args[0] * 2)
    model[3].register_forward_hook(lambda module, args, result: seen.append(result) or result + 1)
    wrapper = Forward(lambda self, x: (self.model(x), seen.pop()), model=model)
    assert_same(td.trace(wrapper, PICTURE).simulate, wrapper, data(3, 4, 7, 10))


@pytest.mark.parametrize("wrap", [torch.compile, nn.DataParallel, lambda model: model.forward])
def test_wrappers_and_methods(wrap):
    network = td.trace(wrap(model := small_model()), PICTURE)
    assert_same(network.simulate, model.cpu(), data(3, 4, 7, 10))


def test_a_function_may_call_a_torch_model_and_torchs_functions():
    model, x = small_model(), data(3, 4, 7, 10)
    network = td.trace(lambda x: torch.softmax(model(x / 2), 1), PICTURE)
    assert_same(network.simulate, lambda x: torch.softmax(model(x / 2), 1), x)
    assert relative_error(network.fetch("0", x), model[0](x / 2)) < 1e-6


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    extra: object = None


def test_a_dataclass_is_returned_as_a_dict():
    result = td.trace(Forward(lambda self, x: Result(x + 1)), data(2)).simulate(data(2))
    assert largest_error(result, {"logits": data(2) + 1}) == 0


def test_paths_precisions_and_comparison(runner):
    model, x = small_model(), data(3, 4, 7, 10)
    network = td.trace(model, PICTURE, precision="fp16", module_precision={"3": "fp32"})
    assert [node.outputs[0].dtype.name for node in live(network, "CONVOLUTION") if node.path == "3"] == ["FLOAT"]
    assert f"{sum(p.numel() for p in model.parameters()):,} parameters" in str(network.summary())
    assert_same(runner(network), model, x, limit=5e-3)
    assert td.compare(network, model, x).ok
    (changed := small_model())[3].bias.data += 1
    assert td.compare(network, changed, x).first == "3"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_float_type(dtype):
    model = small_model().to(dtype)
    assert_same(td.trace(model, PICTURE).simulate, model.float(), data(3, 4, 7, 10))


def test_a_table_in_the_inputs_type_meets_float32_weights():
    model = Forward(lambda self, x: x + self.linear(torch.ones(2, dtype=x.dtype)), linear=nn.Linear(2, 8))
    assert_same(td.trace(model, SEQUENCE, precision="fp16").simulate, model, data(3, 7, 8), limit=2e-3)


def test_int8():
    model, x = small_model(), data(3, 4, 7, 10)
    network = td.trace(model, PICTURE, precision="int8", calibration=td.calibrate(model, PICTURE, batches=[x]))
    assert live(network, "QUANTIZE")
    assert_same(network.simulate, model, x, limit=0.03)


@pytest.mark.gpu
def test_refit():
    if reason := backend.refit_refusal():
        pytest.skip(reason)
    engine, other = td.build(small_model(), PICTURE, refittable=True), small_model(seed=1)
    assert_same(engine.refit(other.state_dict()), other, data(3, 4, 7, 10))


@pytest.mark.gpu
def test_a_model_on_the_gpu():
    model = Forward(
        lambda self, x: self.net(x) + self.net[6].bias * torch.arange(5, device=x.device), net=small_model()
    )
    x = data(3, 4, 7, 10).cuda()
    assert relative_error(td.build(model.cuda(), x)(x), model(x)) < 5e-3
