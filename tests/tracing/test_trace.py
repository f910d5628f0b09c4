"""`td.trace`: its arguments, unloaded weights, precision by module, and the ONNX route."""

import io

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error
from trtdsl import nn
from trtdsl.backend import layers

SPEC = td.Input("x", (2, 4))


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Sequential(nn.Linear(8, 8), nn.ReLU()), nn.Linear(8, 2))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: td.Dim("n", 4, 2, 8), "min <= opt <= max"),
        (lambda: td.Dim("n"), "min <= opt <= max"),
        (lambda: td.Input("x", (-1, 3)), "td.Dim"),
        (lambda: td.Input((1, 3), "x"), "first argument is its name"),
        (lambda: td.Input("x", (1,), "float64"), "no dtype float64"),
        (lambda: td.trace(td.relu, (1, 3)), "td.Input"),
        (lambda: td.trace(td.add, SPEC, SPEC), "two inputs are named 'x'"),
        (lambda: td.trace(td.relu, td.Input("x", (td.Dim("n", max=2), td.Dim("n", max=3)))), "Dims are named 'n'"),
        (lambda: td.trace(nn.ReLU, SPEC), "a class"),
        (lambda: td.trace(nn.ReLU(), SPEC, td.Input("y", (1,))), "2 inputs"),
        (lambda: td.trace(lambda x: None, SPEC), "returned no tensor"),
        (lambda: td.trace(lambda x: "x", SPEC), "not str"),
        (lambda: td.trace(td.relu, SPEC, precision="half"), "precision must be one of"),
        (lambda: td.trace(mlp(), SPEC, module_precision={"2.5": "fp16"}), "matches no module.*did you mean"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(td.Error, match=message):
        attempt()


def test_unloaded_weights_trace_but_do_not_build_or_simulate():
    model = mlp()
    model[0].init_random()
    network = td.trace(model, SPEC)
    assert network.outputs[0].shape == (2, 2)
    for attempt in (network.build, lambda: network.simulate(noise(2, 4))):
        with pytest.raises(td.CheckpointError, match=r"never loaded: 2\.0\.weight, 2\.0\.bias, 3\.weight.*init_random"):
            attempt()
    assert td.build(model.init_random(), SPEC).outputs == network.outputs


def test_a_function_may_call_several_models():
    first, second = mlp().init_random(), nn.Linear(2, 2)
    network = td.trace(lambda x: second(first(x)), SPEC)
    assert {"0", "2.0", "Linear"} <= {row.path for row in network.summary().rows}
    with pytest.raises(td.CheckpointError, match=r"Linear\.weight"):
        network.build()


def test_outputs_are_float32_unless_asked_and_never_clash_with_inputs(runner):
    network = td.trace(lambda x: {"x": x}, SPEC, precision="bf16")
    np.testing.assert_array_equal(runner(network)(noise(2, 4))["x"], noise(2, 4), strict=True)
    assert runner(td.trace(td.relu, SPEC, output_dtype="float16"))(noise(2, 4)).dtype == np.float16


def test_precision_by_path_and_pattern():
    choices = {"*": "bf16", "2": "fp32", "0": "fp16"}
    network = td.trace(mlp().init_random(), SPEC, precision="fp16", module_precision=choices)
    products = [layer for layer in layers.walk(network.raw) if layers.kind(layer) == "MATRIX_MULTIPLY"]
    assert [layer.get_output(0).dtype.name for layer in products] == ["HALF", "FLOAT", "BF16"]


def test_a_block_kept_in_fp32_does_not_overflow(runner):
    state = {"0.weight": np.eye(4) * 6e4, "1.weight": np.eye(4) / 6e4}
    model, x = nn.Sequential(nn.Linear(4, 4, False), nn.Linear(4, 4, False)).load(state), noise(2, 4) * 9
    assert not np.isfinite(td.trace(model, SPEC, precision="fp16").simulate(x)).all()
    network = td.trace(model, SPEC, precision="fp16", module_precision={"[01]": "fp32"})
    assert relative_error(runner(network)(x), x) < 1e-3
    with pytest.raises(td.UnsupportedError, match=r"0 \(Linear\).*overflow float16.*module_precision"):
        td.trace(model.load(state | {"0.weight": np.eye(4) * 1e6}), SPEC, precision="fp16")


@pytest.fixture(scope="module")
def exported():
    reference, file = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval(), io.BytesIO()
    options = {"input_names": ["image"], "dynamic_axes": {"image": {0: "n"}}, "dynamo": False}
    torch.onnx.export(reference, (torch.ones(1, 3, 8, 8),), file, **options)
    return reference, file.getvalue()


def test_an_onnx_file_gives_the_same_kind_of_network(runner, exported, tmp_path):
    reference, content = exported
    (tmp_path / "net.onnx").write_bytes(content)
    network = td.from_onnx(tmp_path / "net.onnx", td.Input("image", (td.Dim("batch", max=4), 3, 8, 8)))
    x = noise(3, 3, 8, 8)
    assert network.outputs[0].shape == ("batch", 4, 6, 6)
    assert relative_error(runner(network)(image=x), reference(torch.from_numpy(x))) < (1e-3 if runner.on_gpu else 1e-6)


def test_onnx_mistakes_are_named(exported, tmp_path):
    assert td.from_onnx(exported[1]).simulate(noise(5, 3, 8, 8)).shape == (5, 4, 6, 6)
    for attempt, message in [
        (lambda: td.from_onnx(exported[1]).build(), "'n' has no range"),
        (lambda: td.from_onnx(exported[1], td.Input("x", (1,))), "no input 'x'; it has image"),
        (lambda: td.from_onnx(exported[1], td.Input("image", (1, 3, 9, 9))), "doesn't fit"),
        (lambda: td.from_onnx(exported[1][:200]), "parser refuses"),
        (lambda: td.from_onnx(tmp_path / "absent.onnx"), "can't read"),
    ]:
        with pytest.raises(td.Error, match=message):
            attempt()


@pytest.mark.parametrize(
    ("model", "names", "result"),
    [
        (lambda x, bias=0, mask=1: (x + bias) * mask, ["x", "mask"], 6),
        (lambda x, *, mask: x * mask, ["x", "mask"], 6),
        (lambda a, b: a - b, ["b", "a"], 1),
        (lambda x, bias=0, mask=1: (x + bias) * mask, ["image", "mask"], 5),  # not every name is a parameter's
        (lambda x, bias=0, mask=1: (x + bias) * mask, ["bias", "mask"], 5),  # by name, x would be missing
        (lambda a, b, /: a - b, ["b", "a"], -1),
    ],
)
def test_inputs_are_bound_by_name_if_all_are_named_after_parameters(model, names, result):
    module = type("Model", (nn.Module,), {"forward": staticmethod(model)})()
    for traced in model, module:
        net = td.trace(traced, *(td.Input(name, (1,)) for name in names))
        assert net.simulate(np.float32([2]), np.float32([3])).item() == result


@pytest.mark.parametrize("source", ["n + n", "n - 1", "2 * n", "n // 2", "n / 2", "-n", "2**n", "n < 3", "max(n, 2)"])
def test_a_dim_does_no_arithmetic(source):
    with pytest.raises(td.ArgumentError, match="a Dim of its own"):
        eval(source, {"n": td.Dim("n", max=4)})


@pytest.mark.skipif(not td.backend.has_layer("kv_cache_update"), reason="this TensorRT has no such layer")
@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "float32"), ("fp16", "float16")])
def test_an_updated_cache_is_an_output_as_it_is(runner, precision, dtype):
    def model(cache, update, position):
        mode = td.backend.trt.KVCacheMode.LINEAR
        layer = cache.network.raw.add_kv_cache_update(cache.raw, update.raw, position.raw, mode)
        return {"updated": cache.network.wrap(layer), "doubled": update * 2}

    inputs = td.Input("cache", (2, 2, 8, 16), dtype), td.Input("update", (2, 2, 3, 16), dtype)
    run = runner(td.trace(model, *inputs, td.Input("position", (2,), "int32"), precision=precision))
    cache, update = (noise(*spec.shape, seed=seed).astype(dtype) for seed, spec in enumerate(inputs))
    for first, second in (0, 5), (4, 1):  # the second call must not see the first one's writes
        expected = cache.copy()
        expected[0, :, first : first + 3], expected[1, :, second : second + 3] = update
        result = run(cache, update, np.int32([first, second]))
        np.testing.assert_array_equal(result["updated"], expected, strict=True)
        np.testing.assert_array_equal(result["doubled"], update.astype(np.float32) * 2, strict=True)


def test_calibration_takes_an_empty_input_where_a_dim_may_be_0():
    layer = nn.Linear(4, 4).init_random()

    def ranges(*batches, least=0):
        inputs = td.Input("past", (td.Dim("n", least, 2, 4), 4)), SPEC
        return td.calibrate(lambda past, x: layer(td.cat([past, x])), *inputs, batches=batches, method="max").ranges

    x = noise(2, 4)
    assert list(ranges((x[:0], x)).values()) == [np.abs(x).max()]
    with pytest.raises(td.CalibrationError, match="'past' is empty"):
        ranges((x[:0], x), least=1)
    with pytest.raises(td.CalibrationError, match="data is empty"):
        td.calibrate(layer, td.Input("x", (td.Dim("n", 0, 2, 4), 4)), batches=[x[:0]])


def several(x):
    return {"mask": x.sigmoid(), "boxes": x * 1000, "more": (x.argmax(1), x > 0)}


def test_each_output_may_have_its_own_type(runner):
    x, types = noise(2, 4), {"mask": "float16", "more.0": "int32"}
    result = runner(td.trace(several, SPEC, output_dtype=types).retrace(precision="fp16"))(x)
    found = result["mask"], result["boxes"], *result["more"]
    assert [array.dtype.name for array in found] == ["float16", "float32", "int32", "bool"]
    np.testing.assert_allclose(result["mask"], 1 / (1 + np.exp(-x)), atol=2e-3)
    assert result["more"][0].tolist() == x.argmax(1).tolist()


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"masks": "float16"}, "names 'masks', but the outputs are 'mask', 'boxes', 'more.0', 'more.1'"),
        ({"mask": "uint8"}, "'mask' can be float32 or float16 or bfloat16; for uint8, cast it in forward"),
        ({"more.0": "float16"}, "'more.0' can be int64 or int32"),
    ],
)
def test_output_types_that_dont_fit(types, message):
    with pytest.raises(td.ArgumentError, match=message):
        td.trace(several, SPEC, output_dtype=types)
