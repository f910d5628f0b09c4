"""The fusions that RTX gets wrong, as trtdsl emits them."""

from dataclasses import replace

import pytest
import torch

import trtdsl as td
from tests.fuzz.judging import judge
from tests.fuzz.program import Program, Step
from tests.passes.kernel_source import attention_sums, fuses_past_a_clip, has_an_unused_pointer, splits_an_index_wrongly
from tests.support import live, worst_error
from trtdsl import backend, nn, passes


def chain(precision, shape, *steps, outputs=None, batch=None):
    """A step is its code, then its layer if it has one, then what it reads if that isn't the step before."""
    steps = tuple(Step(code, tuple(reads or [n]), layer, n) for n, (code, layer, *reads) in enumerate(steps))
    return Program(steps, outputs or (len(steps),), (batch or shape[0], *shape[1:]), shape, precision)


def layer(text, *reads):
    return "m(a)", text, *reads


def code(text, *reads):
    return text, "", *reads


NORM, PICTURE = layer("BatchNorm2d(c)"), (2, 16, 14, 14)
POINTWISE, WIDE = layer("Conv2d(c, 32, 1)"), layer("Conv2d(c, 32, 3)")
PADDED = layer("Conv2d(c, c, 3, 1, 1)")
TOKENS, LINEAR = (8, 16, 32), layer("Linear(d, 32)")
ATTEND = "(a @ b.mT * 0.125).softmax(-1) @ b"
MHA = "m(a, a, a, need_weights=False)[0]", "MultiheadAttention(d, 4, batch_first=True)"
ONE_HEAD = "F.scaled_dot_product_attention(*[a[:, None]] * 3).transpose(1, 2).flatten(2)"
NEGATED = {
    "a norm before a max pool": chain(
        "bf16",
        (2, 3, 32, 32),
        layer("Conv2d(c, 64, 3, 2, 1)"),
        code("a.relu()"),
        NORM,
        code("F.max_pool2d(a, 2, 2, 1)"),
    ),
    "a norm before an average pool": chain(
        "bf16",
        (1, 6, 16, 16),
        layer("Conv2d(c, 6, 3, 2, 0, 2)"),
        code("F.silu(a)"),
        NORM,
        code("F.avg_pool2d(a, 2, 1, 1)"),
    ),
    "a GELU and its norm, both returned": chain(
        "fp16",
        (1, 4, 12, 12),
        layer("Conv2d(c, 64, 3, 2, 1, bias=False)"),
        code("F.gelu(a)"),
        NORM,
        outputs=(2, 3),
        batch=(1, 2, 3),
    ),
    "the mean of a sum and one of its terms": chain(
        "fp16",
        (3, 16, 47, 43),
        POINTWISE,
        layer("Conv2d(c, 32, 1, bias=False)", 0),
        code("lib.cat([a + b, a], 2).mean((2, 3), True)", 1, 2),
        batch=(1, 1024, 1024),
    ),
    "an error function": chain("fp16", PICTURE, WIDE, code("a.erf()")),
    "a power before a mean": chain("bf16", PICTURE, WIDE, code("(a.abs() + 0.5) ** 1.5"), code("a.mean(1)")),
    "a linear layer and float32 arithmetic": chain(
        "fp16", (4, 49, 64), layer("Linear(d, 64)"), code("(a.float() * 1.5 - 0.25).type_as(a)")
    ),
    "integers from a convolution": chain("fp16", PICTURE, WIDE, code("(a.float().tanh() * 0.4 + 2.5).int().float()")),
    "rows of two convolutions": chain("fp32", PICTURE, WIDE, (*WIDE, 0), code("lib.cat([a, b], 2)", 1, 2), WIDE),
    "columns of two convolutions": chain("fp16", PICTURE, WIDE, (*WIDE, 0), code("lib.cat([a, b], 3)", 1, 2), WIDE),
    "rows of two pools": chain(
        "fp16", PICTURE, WIDE, code("lib.cat([F.max_pool2d(a, 2), F.avg_pool2d(a, 2)], 2)"), WIDE
    ),
    "padding that is also returned": chain("bf16", PICTURE, WIDE, code("F.pad(a, (1, 2))"), WIDE, outputs=(2, 3)),
    "padding before a pool": chain("fp16", PICTURE, WIDE, code("F.max_pool2d(F.pad(a.relu(), (0, 0, 1, 2)), 3, 2)")),
    "padding with a value": chain("fp32", PICTURE, WIDE, code("F.pad(a, (1, 1), value=2.0)"), WIDE),
    "padding with the edge": chain("fp16", PICTURE, WIDE, code("F.pad(a, (1, 1, 0, 0), 'replicate')"), WIDE),
    "GELU and ReLU of a view": chain(
        "fp32",
        PICTURE,
        code("a.flatten(2)"),
        code("F.gelu(a, approximate='tanh')"),
        code("a.relu()", 1),
        outputs=(2, 3),
    ),
    "GELU and ReLU of a mean": chain("fp32", PICTURE, code("a.mean((2, 3))"), code("a.relu() / (F.gelu(a).abs() + 1)")),
    "one head with a residual": chain("fp16", (2, 16, 32), code(f"a + {ONE_HEAD}")),
    "a transposed pixel": chain("fp16", (2, 16, 1, 1), PADDED, code("a.mT * 2"), PADDED),
    "one head before another attention": chain("fp16", (2, 16, 6), code(ONE_HEAD), code(ATTEND, 1, 0)),
    "a clamp before a sigmoid": chain("fp16", PICTURE, WIDE, NORM, code("a.clamp(min=0).sigmoid()")),
    "keys that are used twice": chain("fp16", (2, 49, 64), MHA, code(ATTEND, 0, 1), code(ATTEND, 2, 1)),
    "keys that two kernels share": replace(
        chain("fp16", (2, 49, 64), MHA, code(ATTEND, 0, 1), code(ATTEND, 2, 1)), output_dtype="float16"
    ),
    "a result that two kernels share": chain(
        "fp16", (2, 130, 64), code(ONE_HEAD), code(ATTEND, 0, 0), code(ATTEND, 1, 2)
    ),
    "an offset for each sample": chain("fp16", PICTURE, WIDE, code("a + b.mean((1, 2, 3), True)", 1, 0)),
    "an offset for each pixel of one": chain(
        "bf16", (2, 3, 1, 1), layer("Conv2d(c, c, 3, 1, 1)"), code("a + b.mean(1, True)", 1, 0), batch=(1, 3, 3)
    ),
    "a scaled ReLU": chain("fp16", TOKENS, LINEAR, code("a.relu() * 2"), batch=(1, 9, 17)),
    "a scaled ReLU of static size": chain("fp16", TOKENS, LINEAR, code("a.relu() * 2")),
    "a ReLU before a choice": chain("fp16", PICTURE, LINEAR, code("a.relu()"), code("lib.where(a > 0, a, a * 0.2)")),
    "a ReLU before hard swish": chain("fp32", TOKENS, LINEAR, code("F.hardswish(a.relu())")),
    "a ReLU with no bias": chain("bf16", TOKENS, layer("Linear(d, 64, bias=False)"), code("(a.relu() + 1) * 2")),
    "a squared ReLU": chain("fp32", TOKENS, LINEAR, code("a.relu().square()"), LINEAR, batch=(1, 9, 17)),
    "a gating GELU": chain(
        "bf16", TOKENS, LINEAR, (*LINEAR, 0), code("F.gelu(a, approximate='tanh') * b", 1, 2), batch=(1, 9, 17)
    ),
}
SINE, MAXIMA = code("a.sin()"), code("F.max_pool2d(a, 3, 2, 1)")
STORED = {
    "a sine for a convolution, a pool and the caller": chain(
        "bf16", (8, 32, 7, 7), SINE, POINTWISE, (*MAXIMA, 1), (*POINTWISE, 0), outputs=(1, 2, 3, 4), batch=(1, 4, 8)
    ),
    "an input and two activations, each convolved": chain(
        "fp16", PICTURE, code("a.relu()"), code("F.silu(a)"), WIDE, (*WIDE, 1), (*WIDE, 0), outputs=(1, 3, 4, 5)
    ),
    "a pool and its double, each convolved": replace(
        chain("bf16", PICTURE, MAXIMA, code("a + b", 1, 1), (*WIDE, 1), (*MAXIMA, 2), (*WIDE, 2), outputs=(2, 3, 4, 5)),
        output_dtype="bfloat16",
    ),
    "two sines beside linear layers": chain(
        "bf16", (2, 32, 8, 8), SINE, SINE, (*LINEAR, 0), (*LINEAR, 1), outputs=(1, 2, 3, 4)
    ),
}
HEADS = "F.scaled_dot_product_attention(*[a.unflatten(-1, (2, 64)).transpose(1, 2)] * 3).transpose(1, 2).flatten(2)"
TRANSPOSED = chain(
    "fp16",
    (8, 49, 128),
    ("a + m(a.relu())", "Linear(d, d)"),
    layer("LayerNorm(d)"),
    code(HEADS),
    ("m(a) + b", "Linear(d, d)", 3, 1),
    layer("Linear(d, 64)"),
    code("a.transpose(1, 2)"),
)
GATHERED = {
    "a first column": chain("fp32", PICTURE, code("(a - a[..., :1]).amax((2, 3))")),
    "a first column, read first": chain("fp16", PICTURE, code("(a[..., :1].sin() - a.cos()).mean((2, 3))")),
    "a roll beside a mean": chain(
        "fp32", (8, 8, 16), code("a.roll(1, -1)"), layer("LayerNorm(d)"), code("a * b.mean(-1, True)", 2, 0)
    ),
    "two strides": chain("fp32", PICTURE, code("(a[..., :7] - a[..., ::2]).amax((2, 3))")),
    "a mean of three colours": chain("fp32", (2, 3, 20, 30), code("(a - a.mean(1, True)).softmax(3)")),
    "a mean of a small batch": chain("fp32", (2, 8, 40), code("(a - a.mean(0, True)).amax(2)"), batch=(1, 2, 32)),
    "a short mean before another": chain("bf16", (1, 6, 1, 4), code("(a - a.mean(-1, True)).square().mean((2, 3))")),
    "a short variance": chain("fp32", (2, 6, 20, 4), code("a.var(-1).amax(2)")),
    "a short norm": chain("bf16", (1, 6, 2, 4), layer("LayerNorm(d)"), code("a.mean((2, 3))")),
    "a short softmax": chain("fp16", (2, 6, 160), code("a.softmax(1).amax(2)")),
    "five rows before a norm": chain("fp16", (2, 5, 16), code("F.normalize(a, dim=1)"), layer("LayerNorm(d)")),
    "a short product": chain("fp32", (2, 100, 3), layer("Linear(d, 1)"), code("(a - b).amax(1)", 0, 1)),
    "a strided slice of a mean": chain(
        "fp16", PICTURE, WIDE, code("a.mean(1, True)[:, :, ::2, 1::2]"), layer("Conv2d(c, 8, 3)")
    ),
    "a strided slice of a maximum": chain(
        "fp32", PICTURE, WIDE, code("a.amax(1, True).sin()[..., ::3]"), POINTWISE, batch=(1, 4, 8)
    ),
    "a sequence that shrinks to one": replace(
        chain("fp16", (8, 336, 3), layer("Conv1d(c, 128, 3, 3, 1)"), code("a * 0.5 + 1"), batch=(1, 16, 24)),
        rewrites=False,
    ),
    "a flip of a reduced axis": chain("fp32", (8, 40, 6), code("a.amax(-1, True).flip(-1)")),
    "a flip of a product's one column": chain(
        "bf16", (1, 1, 32), layer("Linear(d, 6, bias=False)"), layer("Linear(d, 1, bias=False)"), code("a.flip(-1)")
    ),
    "every other row of a product's one column": chain("fp32", (2, 40, 32), layer("Linear(d, 1)"), code("a[:, ::2]")),
    "a flip of a product's one row": chain("fp16", (1, 32), LINEAR, code("a.flip(0, 1)"), batch=(1, 4, 8)),
    "pairwise distances": chain("fp32", (1, 16, 12), code("(a.transpose(0, 1) - a).abs().sum(-1)")),
    "pairs of a computed column": chain("fp16", (2, 40), code("a.sin()[..., None]"), code("(a - a.mT).amax(-1)")),
    "an outer product before a norm": chain("bf16", (2, 16, 1), code("a.cos() * a.mT.sin()"), layer("LayerNorm(d)")),
    "pairs within one sample": chain("fp32", (1, 4, 1), code("(a.unsqueeze(1) - a.unsqueeze(2)).mean((2, 3))")),
    "pairs that meet late": chain("fp32", (2, 16, 1), code("((a + lib.arange(16)) * a.mT).softmax(-1)")),
    "a linear layer after an attention, transposed": TRANSPOSED,
    "a gate with a stride of 3": chain(
        "fp16",
        (8, 32, 2, 4),
        layer("Conv2d(c, c, 3, 3, 1, groups=c)"),
        layer("Conv2d(c, 16, 1, 2)", 0),
        code("lib.stack([a, a], 2).flatten(1, 2) * b.sigmoid()", 2, 1),
    ),
    "a ReLU6 before tanh": chain("bf16", (1, 4, 16, 16), layer("Conv2d(c, 256, 3, 1, 1)"), code("F.relu6(a).tanh()")),
    "a ReLU6 before GELU": chain("fp16", PICTURE, WIDE, code("F.gelu(F.relu6(a), approximate='tanh')[..., 1:]")),
    "attention on one feature": chain("bf16", (1, 16, 1), code(ATTEND, 0, 0)),
    "heads of one feature": chain("fp16", (2, 5, 1), code("F.scaled_dot_product_attention(a, a, a)")),
    "attention on one key": chain("bf16", (8, 1, 12), code("(a @ a.mT * 0.125).softmax(-1) @ a")),
    "many queries and one key": chain(
        "fp16", (2, 4, 5, 16), code("F.scaled_dot_product_attention(a, a[:, :, 1:2], a[:, :, 2:3])")
    ),
}
GELU = replace(chain("fp16", (8, 1, 56, 58), code("F.gelu(a.log_softmax(-1))")), rewrites=False)
LONG_HEAD = chain("fp16", (2, 16, 28, 28), layer("Conv2d(c, 256, 3, 1, 1)"), code("a.flatten(2)"), code(ATTEND, 2, 2))
OVERFLOW = chain("fp16", (2, 4, 2048), code("a * 6"), code(ATTEND, 1, 1))
TANH_GELU = chain("bf16", (3, 64, 256), code("F.gelu(a.log_softmax(-1), approximate='tanh')"))
WIDENED = {
    "GELU's negative side": GELU,
    "that of its tanh form": TANH_GELU,
    "GELU and ReLU of a view in fp16": replace(NEGATED["GELU and ReLU of a view"], precision="fp16"),
    "a head of 784 features": LONG_HEAD,
    "scores beyond fp16": OVERFLOW,
    "a long head in bf16": replace(LONG_HEAD, precision="bf16"),
}
LONG_SUM = chain("fp16", (3, 256, 28, 33), layer("Conv2d(c, 32, 7, 3, 3, dilation=2, bias=False)"))
UNEVEN_SUM = chain("fp16", (2, 2051, 12, 12), layer("Conv2d(c, 16, 3, padding=1)"), NORM, batch=(1, 4, 8))
OFFSET_SUM = chain("fp16", (1, 256, 12, 12), code("a.relu().log_softmax(-1)"), layer("Conv2d(c, c, 5, 1, 2)"))
SPLIT = {"12,544 products": LONG_SUM, "a sum in uneven parts": UNEVEN_SUM, "6,400 products": OFFSET_SUM}
FUSED = {
    "attention with no heads": chain("fp16", (8, 130, 256), code("a * 2"), code(ATTEND, 1, 1)),
    "the same in bf16": chain("bf16", (3, 49, 64), code(ATTEND, 0, 0), batch=(1, 3, 4)),
    "no heads, between activations": chain(
        "fp16", (3, 49, 64), code("a.tanh()"), code(ATTEND, 1, 0), code("a.relu()"), batch=(1, 3, 4)
    ),
    "one head of one sample": chain("fp16", (1, 49, 64), code(ONE_HEAD)),
    "attention by hand": chain("fp16", (2, 4, 49, 64), code(ATTEND, 0, 0)),
    "wider values": chain("fp16", (2, 4, 49, 64), code("F.scaled_dot_product_attention(*[a[..., 32:]] * 2, a)")),
}
LARGE, RELU6 = code("a * 8"), code("F.relu6(a)")
CLIPPED = {
    "ReLU6 before a skip": chain("fp16", PICTURE, LARGE, PADDED, RELU6, code("a + b", 3, 1), WIDE),
    "ReLU6 before a norm": chain("fp32", PICTURE, LARGE, PADDED, RELU6, NORM, WIDE),
    "ReLU6 before a pool in bf16": chain("bf16", PICTURE, LARGE, PADDED, RELU6, code("F.avg_pool2d(a, 2)")),
    "ReLU6 before SiLU": chain("fp16", PICTURE, LARGE, PADDED, NORM, RELU6, code("F.silu(a)"), WIDE, batch=(1, 2, 2)),
    "a clamp of a sum, scaled": chain("fp16", PICTURE, PADDED, code("(a + b).clamp(0, 1) * 255", 1, 0), WIDE),
}
UNFUSED_CLIPS = {
    "ReLU6 between convolutions": chain(
        "fp16", PICTURE, LARGE, PADDED, RELU6, layer("Conv2d(c, c, 3, groups=c)"), RELU6, WIDE
    ),
    "ReLU6 before a pool in fp16": chain("fp16", PICTURE, LARGE, PADDED, RELU6, code("F.max_pool2d(a, 2)")),
    "a hard swish by hand": chain("fp16", PICTURE, LARGE, PADDED, code("a * F.relu6(a + 3) / 6"), WIDE),
}
ALL = NEGATED | STORED | GATHERED | WIDENED | SPLIT | FUSED | CLIPPED | UNFUSED_CLIPS


@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ALL)
def test_as_emitted(name, on_engine):
    assert judge(ALL[name], on_engine) == ("right", "", "")


on_rtx = pytest.mark.skipif(backend.fuses_soundly(), reason="this back end has no known fault")


def negations(network):
    return sum(node.layer.op.name == "NEG" for node in live(network, "UNARY"))


@on_rtx
def test_negations_are_only_where_a_fault_can_be():
    assert [name for name in NEGATED if "pools" not in name and not negations(NEGATED[name].trace())] == []
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2)).init_random()
    network = td.trace(lambda x: td.cat([model(x), model(-x)], 1), td.Input("x", (1, 3, 8, 8)), precision="fp16")
    assert negations(network) == 1


@on_rtx
def test_an_added_output_gets_the_remedy_too():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1)).init_random()
    network = td.trace(model, td.Input("x", (1, 3, 8, 8)), precision="fp16")
    assert negations(network) == 0
    assert negations(network.add_output("2")) == 2
    assert negations(network.add_output("0")) == 2


@pytest.mark.parametrize("name", STORED)
def test_kernels_store_all_their_results(name):
    assert not has_an_unused_pointer(STORED[name].trace().build(check=False).serialized.plans[0])


@on_rtx
def test_a_transposed_linear_layer_reads_every_sample(monkeypatch):
    def plan():
        return TRANSPOSED.trace().build(check=False).serialized.plans[0]

    assert not splits_an_index_wrongly(plan())
    monkeypatch.setattr(passes.workarounds.attention, "transposed_later", lambda view: ())
    assert splits_an_index_wrongly(plan()) or not backend.release().endswith(("1.6.1.120", "1.7.1.116"))


def test_also_those_that_are_an_onnx_files_outputs(tmp_path):
    class Branches(torch.nn.Module):
        def forward(self, x):
            return (first := x.abs()), (second := first.sin()), second.cos(), second.exp()

    x = torch.randn(2, 16, 8)
    torch.onnx.export(Branches().eval(), (x,), tmp_path / "model.onnx", output_names=list("abcd"), verbose=False)
    network = td.from_onnx(tmp_path / "model.onnx")
    engine = network.build(check=False)
    assert not has_an_unused_pointer(engine.serialized.plans[0])
    assert [output.name for output in engine.outputs] == list("abcd")
    assert worst_error(network.simulate(x), Branches()(x)) < 1e-6


@on_rtx
def test_gathers_are_only_where_a_fault_can_be():
    assert [name for name in GATHERED if not live(GATHERED[name].trace(), "GATHER")] == []
    sound = "(a - a.mean(-1, True)).amax(1)", "(a - a[..., 1:2]).amax(1)", "a - a[..., :1]", "a[:, 0].softmax(-1)"
    assert [text for text in sound if live(chain("fp16", TOKENS, code(text)).trace(), "GATHER")] == []


@on_rtx
def test_a_second_run_adds_nothing():
    for program in ALL.values():
        network = program.trace()
        count = network.raw.num_layers
        passes.work_around_faults(network._trace)
        assert network.raw.num_layers == count


@on_rtx
@pytest.mark.parametrize("program", [GELU, TANH_GELU])
def test_gelu_is_computed_in_fp32(program):
    assert [node.inputs[0].dtype.name for node in live(program.trace(), "ACTIVATION")] == ["FLOAT"]


@on_rtx
def test_only_the_scores_of_a_long_head_are_computed_in_fp32():
    def types(program):
        return [node.inputs[0].dtype.name for node in live(program.trace(), "MATRIX_MULTIPLY")]

    assert sorted(types(LONG_HEAD)) == ["FLOAT", "HALF"]
    assert types(chain("fp16", (2, 16, 256), code(ATTEND, 0, 0))) == ["HALF", "HALF"]
    assert types(chain("fp16", (2, 16, 512), LINEAR, code("a.softmax(-1)"), LINEAR)) == ["HALF", "HALF"]


@on_rtx
@pytest.mark.parametrize("name", FUSED)
def test_attention_gets_the_kernel_that_sums_in_fp32(name):
    assert attention_sums(FUSED[name].trace().build(check=False).serialized.plans[0]) == {"FP32"}


@on_rtx
@pytest.mark.parametrize("name", CLIPPED)
def test_nothing_joins_the_kernel_of_a_clip(name, monkeypatch):
    def plan():
        return CLIPPED[name].trace().build(check=False).serialized.plans[0]

    assert not fuses_past_a_clip(plan())
    monkeypatch.setattr(passes.workarounds.clips, "dropped_bounds", lambda view: ())
    assert fuses_past_a_clip(plan()) or not backend.release().endswith(("1.6.1.120", "1.7.1.116"))


@on_rtx
@pytest.mark.parametrize("name", UNFUSED_CLIPS)
def test_usual_clips_stay_as_they_are(name):
    network = UNFUSED_CLIPS[name].trace()
    assert not live(network, "GATHER") and not fuses_past_a_clip(network.build(check=False).serialized.plans[0])


@on_rtx
def test_only_long_sums_in_fp16_are_split():
    def channels(program):
        return sorted(node.inputs[0].shape[1] for node in live(program.trace(), "CONVOLUTION"))

    assert channels(LONG_SUM) == [80, 88, 88]
    assert channels(UNEVEN_SUM) == [491, 520, 520, 520]
    assert channels(replace(LONG_SUM, precision="bf16")) == [256]
    assert channels(chain("fp16", (1, 512, 28, 28), WIDE)) == [512]


@on_rtx
def test_usual_padding_and_attention_stay_as_they_are():
    assert negations(chain("fp16", PICTURE, WIDE, code("F.pad(a, (0, 1, 0, 1))"), WIDE).trace()) == 0
    assert negations(chain("fp16", (2, 49, 64), MHA, MHA).trace()) == 0
