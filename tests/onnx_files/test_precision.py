"""ONNX files in another precision than their own."""

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch import nn

import trtdsl as td
from tests.onnx_files.models import BATCH, exported, inputs_like, node, written
from tests.support import live, noise, relative_error
from tests.zoo.seeded import images, seed
from trtdsl import backend
from trtdsl.graph.fingerprint import fingerprint

X, F = images(4, 16, 16), nn.functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)

    def forward(self, x):
        return (self.norm(self.conv(x)) + x).relu()


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, 2)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(16, 32)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)).mean((2, 3)))


class Encoder(nn.Module):
    """As transformers writes one, with the lowest float32 for a mask."""

    def __init__(self):
        super().__init__()
        self.words, self.qkv = nn.Embedding(10, 32), nn.Linear(32, 96)
        self.norm, self.out = nn.LayerNorm(32, 1e-12), nn.Linear(32, 32)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) * 300)  # whose squares overflow fp16
        q, k, v = self.qkv(x).reshape(x.shape[0], -1, 3, 2, 16).permute(2, 0, 3, 1, 4)
        bias = (1.0 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        mixed = (q @ k.transpose(2, 3) / 4 + bias).softmax(-1) @ v
        return nn.functional.gelu(self.out(mixed.transpose(1, 2).flatten(2)))


class Apply(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


@pytest.fixture(scope="module")
def small():
    model = seed(Small(), X)
    return model, exported(model, X, do_constant_folding=False), model(torch.from_numpy(X))


def weighted_types(network):
    return {n.path: n.inputs[0].dtype.name for n in live(network) if n.kind in ("CONVOLUTION", "MATRIX_MULTIPLY")}


@pytest.mark.parametrize(("precision", "kind", "limit"), [("fp16", "HALF", 4e-3), ("bf16", "BF16", 3e-2)])
def test_a_file_gets_the_layers_of_its_traced_model(runner, small, precision, kind, limit):
    model, content, expected = small
    network = td.from_onnx(content, *inputs_like(X), precision=precision)
    traced = td.trace(model, *inputs_like(X), precision=precision)
    assert weighted_types(network) == weighted_types(traced) and set(weighted_types(network).values()) == {kind}
    assert len(network._trace.folds) == 2 and network.sites == traced.sites
    assert network.outputs[0].dtype == np.float32 and network.precision == precision
    assert relative_error(runner(network)(X), expected) < limit


def test_with_no_option_it_is_the_parsers_own_network(small):
    network = td.from_onnx(small[1], *inputs_like(X))
    assert "SCALE" in [node.kind for node in live(network)] and set(weighted_types(network).values()) == {"FLOAT"}
    assert not network._trace.rewrites and fingerprint(network.retrace()._trace.graph) == fingerprint(
        network._trace.graph
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_modules_and_nodes_take_precisions_of_their_own(small, dynamo):
    content = exported(small[0], X, dynamo=True) if dynamo else small[1]
    exceptions = {"blocks.1": "fp32", "node_linear" if dynamo else "/head/Gemm": "bf16"}
    network = td.from_onnx(content, *inputs_like(X), precision="fp16", module_precision=exceptions, rewrites=False)
    assert list(weighted_types(network).values()) == ["HALF", "HALF", "FLOAT", "BF16"]
    assert relative_error(network.simulate(X), small[2]) < 1e-2
    assert list(weighted_types(td.from_onnx(content, module_precision={"head": "fp16"})).values())[-2:] == [
        "FLOAT",
        "HALF",
    ]
    with pytest.raises(td.ArgumentError, match="'stam' matches no module.*did you mean 'stem'"):
        td.from_onnx(content, precision="fp16", module_precision={"stam": "fp32"})


def test_it_is_calibrated_and_quantized_as_its_model_is(small, tmp_path):
    model, content, expected = small
    td.calibrate(content, *inputs_like(X), batches=[X], method="max").save(tmp_path / "scales.json")
    network = td.from_onnx(content, *inputs_like(X), precision="int8", calibration=tmp_path / "scales.json")
    own = td.calibrate(model, *inputs_like(X), batches=[X], method="max")
    assert network.calibration.ranges == pytest.approx(own.ranges, rel=1e-4)
    traced = td.trace(model, *inputs_like(X), precision="int8", calibration=own)
    assert len(live(network, "QUANTIZE")) == len(live(traced, "QUANTIZE")) == 8
    assert 2e-3 < relative_error(network.simulate(X), expected) < 0.03
    if not backend.int8_refusal():
        assert network.build(cache=False).outputs[0].shape == ("batch", 32)
    with pytest.raises(td.CalibrationError, match="go together"):
        td.from_onnx(content, precision="int8")


def test_loops_stay_in_floats_in_a_quantized_file():
    state, row, result = (helper.make_tensor_value_info(name, 1, (3, 16)) for name in ("state", "row", "next"))
    body = helper.make_graph([node("MatMul row w > p"), node("Add state p > next")], "body", [state, row], [result])
    nodes = [node("MatMul x w > a"), node("Scan zeros a > y", body=body, num_scan_inputs=1)]
    scan = written(nodes, (4, 3, 16), w=noise(16, 16), zeros=np.zeros((3, 16), np.float32)).SerializeToString()
    lstm = exported(Apply(lambda x, a, b: b(a(x))[0], nn.Linear(16, 16), nn.LSTM(16, 8, batch_first=True)), X[:, :, 0])
    for content in scan, lstm:
        network = td.from_onnx(content, precision="int8", calibration=[X[:, :, 0]])
        assert len(network._trace.quantized) == 1
        assert relative_error(network.simulate(X[:, :, 0]), td.from_onnx(content).simulate(X[:, :, 0])) < 0.03


@pytest.mark.gpu
def test_a_converted_file_is_tuned_and_gets_kernels(small):
    engine = td.from_onnx(small[1], td.Input("x0", X.shape), precision="fp16").build(tune=True, kernels=True)
    assert relative_error(engine(X), small[2]) < 4e-3


def test_an_fp16_file_goes_back_to_fp32(small):
    half = exported(Apply(lambda x, model: model(x.half()).float(), seed(Small(), X).half()), X)
    network = td.from_onnx(half, precision="fp32")
    assert set(weighted_types(network).values()) == {"FLOAT"}
    assert relative_error(network.simulate(X), small[2]) < 2e-3
    assert set(weighted_types(td.from_onnx(half, module_precision={"*.head": "fp32"})).values()) == {"HALF", "FLOAT"}


@pytest.mark.parametrize("options", [{"opset": 13}, {"opset": 20}, {"dynamo": True}], ids=str)
def test_masks_and_norms_survive_fp16(runner, options):
    torch.manual_seed(0)
    ids, mask = np.arange(18).reshape(3, 6) % 10, (np.arange(6) < np.array([[6], [2], [0]])).astype(np.int64)
    model = Encoder().requires_grad_(False)
    network = td.from_onnx(exported(model, ids, mask, **options), *inputs_like(ids, mask), precision="fp16")
    result = runner(network)(ids, mask)
    assert (
        relative_error(result[:2], model(*map(torch.from_numpy, (ids, mask)))[:2]) < 4e-3 and np.isfinite(result).all()
    )
    assert len(live(network, "NORMALIZATION")) == 1 and set(weighted_types(network).values()) == {"HALF"}
    assert [site.rewrite for site in network.sites].count("gelu_by_tanh") == 1
    assert live(network, "GATHER")[0].outputs[0].dtype.name in ("HALF", "INT64")


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize(("precision", "limit"), [("fp16", 4e-3), ("bf16", 3e-2)])
def test_torchs_guard_for_a_row_that_is_all_masked(runner, fill, precision, limit):
    nodes = [
        node("Transpose x > k", perm=[0, 1, 3, 2]), node("MatMul x k > s"), node("Add s mask > m"),
        node("Softmax m > p"), node("IsNaN p > bad"), node("Where bad zero p > safe"), node("MatMul safe x > y"),
    ]  # fmt: skip
    mask = np.where(np.tri(16, k=-1), 0, fill).astype(np.float32)
    model = written(nodes, ("n", 3, 16, 16), mask=mask, zero=np.float32(0))
    network = td.from_onnx(model.SerializeToString(), td.Input("x", (BATCH, 3, 16, 16)), precision=precision)
    with np.errstate(invalid="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": X / 4})
    assert relative_error(runner(network)(X / 4), expected) < limit and expected[:, :, 0].any() == np.isfinite(fill)


def test_torchs_attention_gets_scores_beyond_fp16_and_no_needless_guard(runner):
    def attend(x):
        q = x.reshape(-1, 2, 12, 32)
        keys = torch.cat([q[..., 1:] * 0.2, q[..., :1] * 0 + 2000], 3)
        queries = torch.cat([q[..., :-1] * 0.2, q[..., :1] * 0 + 200], 3)  # every score is about 70,000
        return F.scaled_dot_product_attention(queries, keys, q, q[:, :1, None, :, 0] > -2)

    network = td.from_onnx(exported(Apply(attend), X, dynamo=True), *inputs_like(X), precision="fp16")
    assert live(network, "MATRIX_MULTIPLY")[0].layer.op1.name == "TRANSPOSE"
    assert np.isfinite(runner(network, check=False)(X)).all()
    assert not [node for node in live(network, "UNARY") if node.layer.op.name == "ISNAN"]


CASES = {
    "log_softmax": (lambda x: (x * 5).log_softmax(1),),
    "rms": (lambda x: (x * 400) * ((x * 400).pow(2).mean(1, True) + 1e-12).rsqrt(),),
    "normalize": (lambda x: F.normalize(x.flatten(1) * 300),),
    "fill": (lambda x: x.masked_fill(x.round() * 0 + torch.arange(16) < 5, -1e9).softmax(3),),
    "count": (lambda x: x.abs().mean(1) * 100 / (x.shape[0] * 20000),),
    "slices": (lambda x: x[:, 1:, 2:-3:2, -5:].flip(3) + x[:, :2, :6, :5] + x[1:, :2, :6, :5].sum(0),),
    "resize": (lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),),
    "average": (lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),),
    "pad": (lambda x: torch.cat([F.pad(x, (1, 2), value=3.0), x.new_ones(x.shape[0], 1, 16, 19)], 1),),
    "transposed": (
        lambda x, a, b: b(a(x)),
        nn.ConvTranspose2d(3, 6, 3, 2, 1, 1),
        nn.ConvTranspose2d(6, 6, 2, 2, groups=3),
    ),
    "conv1d": (lambda x, a, b: b(a(x.flatten(2))), nn.Conv1d(3, 8, 5, dilation=2), nn.PReLU(8)),
    "groups": (lambda x, a, b: b(a(x) * 300), nn.Conv2d(3, 8, 1), nn.GroupNorm(2, 8)),
    "lstm": (lambda x, lstm: lstm(x[:, 0])[0], nn.LSTM(16, 8, batch_first=True)),
}


@pytest.mark.parametrize("case", CASES)
def test_what_16_bits_would_spoil_and_other_layers(runner, case):
    model = Apply(*CASES[case]).requires_grad_(False)
    network = td.from_onnx(exported(model, X), *inputs_like(X), precision="fp16")
    assert relative_error(runner(network)(X), model(torch.from_numpy(X))) < 4e-3


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("size", [9, "n"])
def test_tensorflows_padding(mode, size):
    conv = node("Conv x w > y", auto_pad=mode, strides=[2, 1], name="model/conv/Conv2D")
    model = written([conv], (1, 3, size, size), w=noise(4, 3, 4, 2))
    network = td.from_onnx(model.SerializeToString(), precision="fp16", rewrites=False)
    assert weighted_types(network) == {"model.conv": "HALF"}
    for x in [noise(1, 3, 9, 9), noise(1, 3, 8, 8)][: 1 + (size == "n")]:
        assert relative_error(network.simulate(x), ReferenceEvaluator(model).run(None, {"x": x})[0]) < 2e-3


def test_a_slice_of_listed_axes_builds_with_a_dynamic_batch():
    bounds = {"a": np.int64([1]), "b": np.int64([3]), "axes": np.int64([2])}
    content = written([node("Slice x a b axes > y")], ("n", 2, 4), **bounds).SerializeToString()
    for precision in None, "fp16":
        network = td.from_onnx(content, td.Input("x", (BATCH, 2, 4)), precision=precision)
        assert network.build(cache=False).outputs[0].shape == ("batch", 2, 2)
    assert list(live(network, "SLICE")[0].layer.start) == [0, 0, 1]  # the form that the rewrites read


def test_a_files_own_quantization_stays_next_to_its_convolution():
    weight = noise(16, 3, 3, 3)
    nodes = [
        node("QuantizeLinear x s z > q"), node("DequantizeLinear q s z > d"),
        node("QuantizeLinear w t u > v", axis=0), node("DequantizeLinear v t u > k", axis=0), node("Conv d k b > y"),
    ]  # fmt: skip
    scales = {"s": np.float32(2**-4), "t": np.full(16, 2**-5, np.float32), "z": np.int8(0), "u": np.zeros(16, np.int8)}
    content = written(nodes, X.shape, w=weight, b=noise(16), **scales).SerializeToString()
    network = td.from_onnx(content, precision="fp16")
    (conv,), quantized = live(network, "CONVOLUTION"), [n.outputs[0] for n in live(network, "DEQUANTIZE")]
    assert set(conv.inputs[:2]) == set(quantized) and conv.inputs[0].dtype.name == "HALF"
    assert relative_error(network.simulate(X), td.from_onnx(content).simulate(X)) < 5e-3
    if not backend.int8_refusal():
        assert "in fp16" in repr(network.build(cache=False))


def test_outputs_keep_their_names_order_and_types():
    nodes = [node("ArgMax x > best", axis=1), node("Relu x > y"), node("Shape x > sizes")]
    content = written(nodes, (2, 3), ("y", "sizes", "best"))
    for output in content.graph.output[1:]:
        output.type.tensor_type.elem_type = 7
    network = td.from_onnx(content.SerializeToString(), precision="fp16")
    assert [(o.name, o.dtype.name) for o in network.outputs] == [
        ("y", "float32"),
        ("sizes", "int64"),
        ("best", "int64"),
    ]
    assert network.retrace(output_dtype="float16").simulate(noise(2, 3))[0].dtype == np.float16


def test_the_tools_see_its_modules(small):
    model, content, _ = small
    network = td.from_onnx(content, *inputs_like(X), precision="fp16")
    rows = {row.path: row for row in network.summary().rows}
    assert rows["blocks.0"].shapes == [("batch", 16, 7, 7)] and rows["head"].parameters == 16 * 32 + 32
    assert relative_error(network.fetch("stem", X), model.stem(torch.from_numpy(X))) < 2e-3
    assert "blocks.1.conv" in [row.path for row in td.precision_report(network, X).rows]
    assert td.compare(network, model, X).ok and "blocks" in network.draw().svg
    assert len(td.compare(network, network.retrace(precision="fp32"), X).rows) > 5
    network._require_unchanged("tuning")


def test_mistakes_are_named(small, tmp_path):
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    large = written([node("MatMul x w > y", name="fc")], (1, 1), w=np.float32([[1e6]]))
    for attempt, message in [
        (lambda: td.from_onnx(small[1][:200], precision="fp16"), "cut off or damaged"),
        (lambda: td.from_onnx(tmp_path / "pointer.onnx", precision="fp16"), "git lfs pull"),
        (lambda: td.from_onnx(small[1], precision="half"), "precision must be one of"),
        (lambda: td.from_onnx(small[1], td.Input("x0", (BATCH, 3)), precision="fp16"), "doesn't fit"),
        (lambda: td.from_onnx(written([], (1,))), "SerializeToString"),
        (lambda: td.trace("a.onnx", X), "call td.from_onnx"),
        (lambda: td.from_onnx(large.SerializeToString(), precision="fp16"), "node fc.*overflow float16"),
    ]:
        with pytest.raises(td.Error, match=message):
            attempt()
