"""Nodes that declare their inputs' types, and those that work in INT8."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, QuantizedDot, QuantizedHardSwish, Sample
from tests.support import live, noise, relative_error
from trtdsl import backend, nn


def test_coordinates_keep_their_digits_in_an_fp16_network(runner):
    x, places = noise(3, 2000), np.random.default_rng(0).uniform(1024, 1998, 50).astype(np.float32)
    network = td.trace(
        lambda x, at: Sample()(x, at[:, 0]), td.Input("x", (BATCH, 2000)), places[:, None], precision="fp16"
    )
    expected = np.stack([np.interp(places, np.arange(2000), row) for row in x])
    assert relative_error(runner(network)(x, places[:, None]), expected) < 1e-3
    assert [raw.dtype.name for raw in network._trace.graph.node_calls[0].inputs] == ["HALF", "FLOAT"]


def test_t_is_the_type_of_the_first_float_that_declares_none(runner):
    class Pick(td.CustomNode):
        input_types = ("int32",)
        cuda = """
        __global__ void kernel(const int* at, const T* x, int n, T* y) {
            if (threadIdx.x < n) y[threadIdx.x] = x[int(at[threadIdx.x])];
        }
        """

        def outputs(self, at, x):
            return td.Spec(at.shape, x.dtype)

        def reference(self, at, x):
            return x[at.long()]

    class Mixed(Pick):
        input_types = ("float32",)
        cuda = Pick.cuda.replace("const int* at", "const float* at")

    at, x = np.int64([2, 0]), np.float32([1, 2, 3])
    for layer in Pick(), Mixed():
        assert runner(td.trace(layer, at, x, precision="fp16"))(at, x).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("types", "message"),
    [("float32", "must be a tuple"), ((None, None), "each of its 1 tensors"), (("float64",), "no dtype float64")],
)
def test_types_that_make_no_sense_are_refused(types, message):
    layer = QuantizedHardSwish()
    layer.input_types = types
    with pytest.raises(td.Error, match=message):
        td.trace(layer, td.Input("x", (2,)))


def on_steps(x, largest):
    scale = np.float32(np.float16(largest / 127))
    return np.clip(np.round(x / scale), -127, 127) * scale, scale


@pytest.mark.parametrize("cls", [QuantizedHardSwish, QuantizedDot])
def test_an_int8_node_is_within_a_step_of_its_reference(runner, cls):
    arrays = [noise(4, 6, 64, seed=seed) * 2 for seed in range(len(cls.input_types))]
    specs = [td.Input(f"x{index}", (BATCH, 6, 64)) for index in range(len(arrays))]
    calibration = td.calibrate(cls(), *specs, batches=[tuple(arrays)], method="max")
    network = td.trace(cls(), *specs, precision="int8", calibration=calibration)
    (call,) = network._trace.graph.node_calls
    assert {raw.dtype.name for raw in (*call.inputs, *call.outputs)} == {"INT8"}
    largest = cls().reference(*map(torch.from_numpy, arrays)).abs().max().item()
    arrays = [on_steps(x, np.abs(x).max())[0] for x in arrays]
    expected, step = on_steps(cls().reference(*map(torch.from_numpy, arrays)).numpy(), largest)
    steps = np.round((runner(network)(*arrays) - expected) / step)
    assert np.abs(steps).max() <= 1 and (steps != 0).mean() < 0.01


def test_between_convolutions_it_shares_their_quantization(tmp_path):
    model = nn.Sequential(nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), QuantizedHardSwish(), nn.Conv2d(16, 8, 3))
    x, spec = noise(8, 4, 12, 12), td.Input("x", (BATCH, 4, 12, 12))
    td.calibrate(model.init_random(), spec, batches=[x]).save(tmp_path / "scales.json")
    network = td.trace(model, spec, precision="int8", calibration=tmp_path / "scales.json")
    assert list(network.calibration.ranges) == ["0/input0", "2/node0", "2/node1", "3/input0"]
    assert 1e-3 < relative_error(network.simulate(x), td.trace(model, spec).simulate(x)) < 0.03
    data = [node.kind for node in live(network) if len(node.outputs[0].shape) == 4 and node.outputs[0].shape[0] < 0]
    start = data.index("CONVOLUTION")
    assert [kind for kind in data[start:] if kind != "PLUGIN_V3" and kind != "CUSTOM"][:4] == [
        "CONVOLUTION", "QUANTIZE", "DEQUANTIZE", "CONVOLUTION",
    ]  # fmt: skip
    if not backend.int8_refusal():
        assert network.build(cache=False).outputs[0].shape == ("batch", 8, 8, 8)


def test_a_weight_is_quantized_by_its_own_range(runner):
    class Gain(td.CustomNode):
        input_types = ("qint8", "qint8")
        elementwise = "y = x * gain;"

        def __init__(self):
            self.gain = nn.Parameter(np.float32([0.01, -0.02, 0.03, 0.04]))

        def outputs(self, x, gain):
            return td.Spec(x.shape, "float32")

        def reference(self, x, gain):
            return x * gain

    x = noise(8, 4)
    run = runner(td.trace(Gain(), x, precision="int8", calibration=[x]))
    assert 1e-4 < relative_error(run(x), x * np.float32([0.01, -0.02, 0.03, 0.04])) < 0.02


def test_a_python_kernel_gets_the_scales_as_attributes(runner, tmp_path):
    class Dequantize(td.CustomNode):
        input_types = ("qint8",)

        def outputs(self, x):
            return td.Spec(x.shape, "float32")

        def kernel(self, x, y):
            y.copy_(x.float() * self.input_scales[0])

        def reference(self, x):
            return x

    x = noise(8, 4)
    network = td.trace(Dequantize(), x, precision="int8", calibration=[x])
    network.build().save(tmp_path / "a.plan")
    assert 1e-4 < relative_error((td.load(tmp_path / "a.plan") if runner.on_gpu else network.simulate)(x), x) < 0.02


def test_outside_int8_an_elementwise_node_takes_floats(runner):
    x = noise(3, 5)
    run = runner(td.trace(QuantizedHardSwish(), x, precision="fp16"))
    assert relative_error(run(x), torch.nn.functional.hardswish(torch.from_numpy(x))) < 2e-3


def test_outside_int8_a_whole_kernel_is_simulated_but_not_built():
    class Model(nn.Module):
        def __init__(self):
            self.dot = QuantizedDot()

        def forward(self, x):
            return self.dot(x, x + 1)

    x = noise(3, 8)
    network = td.trace(Model(), x)
    assert relative_error(network.simulate(x), (x * (x + 1)).reshape(3, 2, 4).sum(2)) < 1e-6
    with pytest.raises(td.PluginError, match='dot .*built only in precision "int8"'):
        network.build()
    mixed = network.retrace(module_precision={"dot": "int8"}, calibration=[x])
    assert mixed.build(cache=False).outputs[0].shape == (3, 2)
    with pytest.raises(td.CalibrationError, match="no range for dot/node0"):
        mixed.retrace(calibration=td.Calibration({}, "max", 1))


@pytest.mark.gpu
def test_check_node_allows_one_step_and_finds_a_wrong_scale():
    class Wrong(QuantizedDot):
        cuda = QuantizedDot.cuda.replace("input_scales[1]", "input_scales[0]")

    a, b = noise(16, 64), noise(16, 64, seed=1) * 2
    assert td.check_node(QuantizedDot(), a, b, precision="int8") < 0.2
    with pytest.raises(td.PluginError, match="differs from its reference in int8"):
        td.check_node(Wrong(), a, b, precision="int8")
