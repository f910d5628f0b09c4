"""INT8 and FP8."""

import json
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtdsl as td
from tests.support import live, noise, relative_error
from trtdsl import backend, nn
from trtdsl.backend import layers
from trtdsl.ops.quantizing import quantize
from trtdsl.passes.histogram import Histogram

SPEC = td.Input("x", (td.Dim("batch", 1, 2, 4), 16, 8, 8))


class Net(nn.Module):
    def __init__(self):
        self.stem, self.conv, self.bn = nn.Conv2d(16, 32, 3, 1, 1), nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32)
        self.head = nn.Linear(32, 16)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((self.bn(self.conv(x)) + x).relu().mean((2, 3)))


MODEL = Net().init_random()


def batches(count=4):
    return (noise(4, 16, 8, 8, seed=seed + 1) for seed in range(count))


@pytest.fixture(scope="module")
def calibration():
    return td.calibrate(MODEL, SPEC, batches=batches())


def in_torch(x, ranges, precisions):
    """MODEL by torch's own operations, with each operand rounded to 8 bits as docs/precision.md describes."""
    state = {key: torch.tensor(value.numpy()) for key, value in MODEL.state_dict().items()}

    def half(values):
        return values.half().float()

    def rounded(values, largest, precision):
        if precision == "fp16":
            return values
        if precision == "int8":
            scale = half(largest / 127)
            return half((values / scale).round().clamp(-128, 127) * scale)
        scale = half(largest / 448)
        return half((values / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale)

    def operands(name, x, weight):
        precision = precisions[name]
        largest = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        largest = largest.max() if (precision, weight.ndim) == ("fp8", 2) else largest
        return rounded(x, torch.tensor(ranges[f"{name}/input0"]), precision), rounded(half(weight), largest, precision)

    gain = state["bn.weight"] / (state["bn.running_var"] + 1e-5).sqrt()
    bias = (state["conv.bias"] - state["bn.running_mean"]) * gain + state["bn.bias"]
    x = half(F.conv2d(*operands("stem", half(x), state["stem.weight"]), half(state["stem.bias"]), padding=1)).relu()
    x, weight = operands("conv", x, state["conv.weight"] * gain[:, None, None, None])
    x = half(half(half(F.conv2d(x, weight, half(bias), padding=1)) + x).relu().mean((2, 3)))
    return half(half(F.linear(*operands("head", x, state["head.weight"]))) + half(state["head.bias"]))


# An engine rounds less often than the reference. That flips some of an FP8 head's few inputs, each by 6% or more.
@pytest.mark.parametrize(
    ("precision", "head", "bound", "agreement"),
    [("int8", "int8", 0.02, 0.007), ("fp8", "fp16", 0.02, 0.007), ("fp8", "fp8", 0.06, 0.04)],
)
def test_a_quantized_network_rounds_as_torch_does(runner, calibration, precision, head, bound, agreement):
    network = td.trace(MODEL, SPEC, precision=precision, module_precision={"head": head}, calibration=calibration)
    reason = precision == "int8" and backend.int8_refusal()
    if reason and runner.on_gpu:
        pytest.skip(reason)
    x = torch.from_numpy(noise(2, 16, 8, 8))
    result = (network.simulate if reason else runner(network))(x)
    expected = in_torch(x, calibration.ranges, {"stem": precision, "conv": precision, "head": head})
    unquantized = in_torch(x, calibration.ranges, dict.fromkeys(["stem", "conv", "head"], "fp16"))
    assert relative_error(result, expected) < (agreement if runner.on_gpu else 5e-4)
    assert 2e-3 < relative_error(result, unquantized) < bound


def test_ranges_are_torchs_largest_activations():
    state = {key: torch.tensor(value.numpy()) for key, value in MODEL.state_dict().items()}
    x = torch.from_numpy(np.concatenate(list(batches())))
    stem = F.conv2d(x, state["stem.weight"], state["stem.bias"], padding=1).relu()
    y = F.conv2d(stem, state["conv.weight"], state["conv.bias"], padding=1)
    y = F.batch_norm(y, *(state[f"bn.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))
    seen = {"stem/input0": x, "conv/input0": stem, "/skip0": stem, "head/input0": (y + stem).relu().mean((2, 3))}
    expected = {key: value.abs().max().item() for key, value in seen.items()}
    assert td.calibrate(MODEL, SPEC, batches=batches(), method="max").ranges == pytest.approx(expected, rel=1e-5)


def test_a_skip_keeps_its_range_when_a_module_before_it_changes_precision():
    class Sum(nn.Module):
        def __init__(self):
            self.a, self.bn, self.b = nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.Conv2d(16, 16, 1)

        def forward(self, x):
            return self.bn(self.a(x * 50)) + self.b(x)

    model, x = Sum().init_random(), noise(2, 16, 8, 8)
    network = td.trace(model, SPEC, precision="int8", calibration=[x], module_precision={"bn": "fp32"})
    assert relative_error(network.simulate(x), td.trace(model, SPEC).simulate(x)) < 0.03


def of_kind(network, kind):
    return [node.layer for node in live(network, kind)]


def test_pairs_lie_where_tensorrt_fuses_them(calibration):
    network = td.trace(MODEL, SPEC, precision="int8", calibration=calibration)
    pairs = of_kind(network, "QUANTIZE")
    assert sorted(layer.axis for layer in pairs) == [-1] * 3 + [0] * 3
    assert all(layer.get_input(0).dtype == layer.get_input(1).dtype for layer in pairs)
    conv, total = of_kind(network, "CONVOLUTION")[1], of_kind(network, "ELEMENTWISE")[0]
    assert layers.inputs(total) == [conv.get_output(0), conv.get_input(0)]  # the skip shares the convolution's pair
    folded = (
        MODEL.conv.weight.numpy()
        * (MODEL.bn.weight / (MODEL.bn.running_var + 1e-5).sqrt()).numpy()[:, None, None, None]
    )
    scale = next(node for node in live(network, "QUANTIZE") if node.path == "conv" and node.layer.axis == 0).inputs[1]
    scales = next(node.layer.weights for node in live(network, "CONSTANT") if node.outputs == [scale])
    np.testing.assert_allclose(scales, np.abs(folded).max((1, 2, 3)) / 127, rtol=2e-3)


def test_an_fp8_linear_layer_has_one_scale(calibration):
    pairs = of_kind(td.trace(MODEL, SPEC, precision="fp8", calibration=calibration), "QUANTIZE")
    assert [layer.name.partition("/")[0] for layer in pairs if layer.axis == 0] == ["stem", "conv"]


def test_one_calibration_serves_any_mix_of_precisions(calibration):
    def quantized(**options):
        network = td.trace(MODEL, SPEC, calibration=calibration, **options)
        return {layer.name.partition("/")[0] for layer in of_kind(network, "QUANTIZE")}

    assert quantized(precision="int8", module_precision={"head": "fp32"}) == {"stem", "conv"}
    assert quantized(precision="fp32", module_precision={"head": "fp8"}) == {"head"}


def test_a_folded_convolution_can_be_fetched(calibration):
    x, weights = torch.from_numpy(noise(1, 16, 8, 8)), [torch.tensor(p.numpy()) for p in MODEL.parameters()]
    actual = td.trace(MODEL, SPEC, precision="int8", calibration=calibration).fetch("conv", x)
    assert (
        relative_error(actual, F.conv2d(F.conv2d(x, *weights[:2], padding=1).relu(), *weights[2:4], padding=1)) < 0.03
    )


def test_scales_save_and_load(calibration, tmp_path):
    path, x = tmp_path / "scales.json", noise(1, 16, 8, 8)
    calibration.save(path)
    assert td.Calibration.load(path) == calibration
    results = [td.trace(MODEL, SPEC, precision="int8", calibration=c).simulate(x) for c in (path, calibration)]
    np.testing.assert_array_equal(*results)
    with pytest.raises(td.CalibrationError, match="another model"):
        td.trace(nn.Sequential(MODEL), SPEC, precision="int8", calibration=path)


VERSION_1 = {"format": "trtdsl-calibration", "version": 1, "method": "max", "batches": 2, "ranges": {"a/input0": 1.5}}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade"), ({"format": "x"}, "no calibration"), ({"ranges": {"a": -1}}, "range of a"), ({}, "")],
)
def test_calibration_files(tmp_path, change, message):
    (tmp_path / "scales.json").write_text(json.dumps(VERSION_1 | change))
    if not message:
        assert td.Calibration.load(tmp_path / "scales.json") == td.Calibration({"a/input0": 1.5}, "max", 2)
        return
    with pytest.raises(td.CalibrationError, match=message):
        td.Calibration.load(tmp_path / "scales.json")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "go together"),
        ([], "is empty"),
        (5, "takes batches"),
        ([np.zeros((1, 16, 8, 8), "f")], "only zeros"),
        ([noise(1, 16, 8, 8), noise(1, 16, 8, 8) * np.nan], "batch 2.*'x' holds NaN"),
        ([noise(16, 8, 8)], r"batch 1.*\(16, 8, 8\)"),
        ([noise(0, 16, 8, 8)], "batch 1"),
        ([np.ones((1, 16, 8, 8), np.uint8)], "takes float32, but got uint8"),
        ([np.full((1, 16, 8, 8), 3e38, "f")], "non-finite"),
    ],
)
def test_bad_calibration_data(data, message):
    with pytest.raises(td.CalibrationError, match=message):
        td.trace(MODEL, SPEC, precision="int8", calibration=data)


def test_calibration_batches_may_differ_in_size_from_a_static_batch():
    static = td.Input("x", (1, 16, 8, 8))
    found, expected = (td.calibrate(MODEL, spec, batches=batches(), method="max").ranges for spec in (static, SPEC))
    assert found == pytest.approx(expected, rel=1e-5)


def test_batches_are_dropped_as_they_stream():
    alive = []

    def watched():
        for batch in batches(12):
            assert sum(reference() is not None for reference in alive) <= 2
            alive.append(weakref.ref(batch))
            yield batch

    assert td.calibrate(MODEL, SPEC, batches=watched()).batches == 12


def test_the_methods_treat_an_outlier_differently():
    values, histogram = torch.from_numpy(np.abs(noise(400_000))), Histogram()
    for part in (values[:1000] / 8, values, torch.tensor([0.0, 40.0])):  # the range grows twice
        histogram.add(part, part.max().item())
    assert histogram.largest == 40 and histogram.counts.sum() == 401_001
    assert histogram.percentile(99) == pytest.approx(2.576, abs=0.05)
    assert 3 < histogram.entropy() < 8


def test_a_scale_of_the_wrong_type_or_axis_is_refused():
    for scale, axis in [(np.ones((), np.float16), None), (np.ones(16, np.float32), 2)]:
        with pytest.raises(td.CalibrationError, match="doesn't fit"):
            td.trace(lambda x: quantize(x, x.network.constant(scale), td.int8, axis), SPEC)  # noqa: B023


@pytest.mark.skipif(not backend.is_rtx(), reason="tests TensorRT-RTX")
def test_fp8_is_refused_for_gpus_without_it(calibration):
    with pytest.raises(td.UnsupportedError, match="FP8 needs sm89.*int8 or fp16"):
        td.build(MODEL, SPEC, precision="fp8", calibration=calibration, targets=["sm86"])
