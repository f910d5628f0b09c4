"""`td.export_plugin`: the project that it writes, built with CMake and called as TensorRT would call it."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.cpp import tensorrt
from tests.plugins.nodes import (
    BATCH,
    Add,
    Centre,
    HardSwish,
    QuantizedDot,
    QuantizedHardSwish,
    Repeat,
    Reverse,
    RowMaximum,
    Sample,
    SumAndProduct,
    TorchScale,
)
from tests.standard import test_lean
from tests.support import ROOT, noise, python
from trtdsl import backend, nn
from trtdsl.backend import trt
from trtdsl.backend.datatypes import from_trt, to_trt
from trtdsl.core import dtypes

STANDARD = [root for root in tensorrt.ROOTS if tensorrt.version_of(root) >= (10,)]
WHAT = "standard TensorRT's headers and a runtime"
each_release = pytest.mark.parametrize("root", tensorrt.parameters(STANDARD, WHAT))
one_release = pytest.mark.parametrize("root", tensorrt.parameters(STANDARD[-1:], WHAT))


class Tunable(td.CustomNode):
    slope: float = 0.25
    steps: tuple = (1, 2.5)
    on: bool = True
    big: int = 2**40
    size: int = 2
    text: str = '"; }\n#error é `|@name@'
    unused: float = float("inf")
    elementwise = """
    float both[size] = {x, x * slope};  // an array's length must be a constant
    y = (on ? both[1] : both[0]) + steps[1] + (big >> 40) + (text[0] == '"');
    """

    def reference(self, x):
        return x * (self.slope if self.on else 1) + self.steps[1] + (self.big >> 40) + 1


class Gain(td.CustomNode):
    elementwise = "y = x * gain * twice;"

    def __init__(self, factor):
        self.twice = 2.0 * factor
        self.gain = nn.Parameter(np.float32([[1], [2], [3]]))

    def reference(self, x, gain):
        return x * gain * self.twice


ROWS = td.Input("x", (BATCH, td.Dim("width", max=999)))
NODES = {
    "HardSwish": (HardSwish(),),
    "Tunable": (Tunable(),),
    "Gain": (Gain(2),),
    "SumAndProduct": (SumAndProduct(),),
    "Repeat": (Repeat(3), td.Input("x", (BATCH, 5))),
    "Reverse": (Reverse(), ROWS),
    "Sample": (Sample(), ROWS, td.Input("places", (td.Dim("count", max=99),))),
    "RowMaximum": (RowMaximum(), ROWS),
    "Centre": (Centre(),),
    "QuantizedHardSwish": (QuantizedHardSwish(),),
    "QuantizedDot": (QuantizedDot(), ROWS, td.Input("b", ROWS.shape)),
}


def export(name, folder, **options):
    node, *inputs = NODES[name]
    return td.export_plugin(node, folder, *inputs, **options)


def fields_of(folder):
    """Whether each is compiled in."""
    rows = re.findall(r'\{"(\w+)", Type::\w+, \d+, offsetof\(.*\), (\w+)\}', (folder / "node.h").read_text())
    return {name: fixed == "true" for name, fixed in rows}


def forms_of(folder):
    return re.findall(r"^namespace (\w+) \{\nusing", (folder / "node.cu").read_text(), re.MULTILINE)


def test_an_attribute_is_a_free_field_unless_the_kernel_needs_it_as_a_constant(tmp_path):
    assert fields_of(export("Tunable", tmp_path / "a")) == {
        "slope": False, "steps": False, "on": False, "big": False, "size": True, "text": True, "unused": True,
    }  # fmt: skip
    assert fields_of(export("Repeat", tmp_path / "b")) == {"times": False}
    assert fields_of(export("Gain", tmp_path / "c")) == {"twice": True}  # an ONNX node would give `factor`


@pytest.mark.parametrize(
    "body",
    [
        {"launch": lambda self, x: td.Launch(1, 64 if self.value > 2 else 32, [x.numel()])},
        {"launch": lambda self, x: td.Launch(1, int(self.value * 1.5), [x.numel()])},
        {"cuda": "__device__ int f() { return value; } __global__ void kernel(const T* x, int n, T* y) { f(); }"},
    ],
)
def test_so_is_one_that_a_method_branches_on_or_a_helper_reads(tmp_path, body):
    cuda = "__global__ void kernel(const T* x, int n, T* y) { y[0] = value; }"
    plain = {"__annotations__": {"value": int}, "cuda": cuda, "reference": lambda self, x: x}
    for folder, own, is_fixed in ("a", plain, False), ("b", plain | body, True):
        node = type("Mine", (td.CustomNode,), own)(4)
        assert fields_of(td.export_plugin(node, tmp_path / folder)) == {"value": is_fixed}


def test_it_has_a_form_for_each_precision_that_compiles(tmp_path):
    class OnlyFloat(td.CustomNode):
        cuda = "__global__ void kernel(const float* x, int n, float* y) {}"

        def reference(self, x):
            return x

    assert forms_of(export("HardSwish", tmp_path / "a")) == ["fp32", "fp16", "bf16"]
    assert forms_of(export("QuantizedHardSwish", tmp_path / "b")) == ["int8", "fp32", "fp16", "bf16"]
    assert forms_of(export("QuantizedDot", tmp_path / "c")) == ["int8"]
    assert forms_of(td.export_plugin(OnlyFloat(), tmp_path / "d")) == ["fp32"]
    readme = (tmp_path / "a" / "README.md").read_text()
    assert "--staticPlugins=build/libHardSwish.so" in readme and "--backend-config=tensorrt,plugins=" in readme
    assert not any(re.search(r"@\w+@", path.read_text()) for path in (tmp_path / "a").iterdir())


def test_what_cannot_be_exported_is_refused_before_anything_is_written(tmp_path):
    class Flags(HardSwish):
        def outputs(self, x):
            return td.Spec(x.shape, "bool")

    class ConstantScale(QuantizedDot):
        cuda = QuantizedDot.cuda.replace("const int i", "constexpr float s = input_scales[0]; const int i")

    for arguments, options, message in [
        ((HardSwish,), {}, r"create it first, as in HardSwish\(\)"),
        ((TorchScale(2.0),), {}, "only CUDA source"),
        ((Repeat(2),), {}, "pass a td.Input"),
        ((Reverse(),), {}, "pass a td.Input"),
        ((Flags(),), {}, "bool, which no plugin takes"),
        ((ConstantScale(), *NODES["QuantizedDot"][1:]), {}, "gets its scales as it runs"),
        ((HardSwish(),), {"name": "a b"}, "name can't be 'a b'"),
        ((HardSwish(),), {"namespace": '"; x'}, "namespace can't be"),
    ]:
        with pytest.raises(td.Error, match=message):
            td.export_plugin(arguments[0], tmp_path / "a", *arguments[1:], **options)
    assert not list(tmp_path.iterdir())


def test_an_edited_file_is_replaced_only_on_request(tmp_path):
    export("HardSwish", tmp_path)
    export("HardSwish", tmp_path)
    (tmp_path / "plugin.cpp").write_text("mine")
    with pytest.raises(td.PluginError, match="plugin.cpp exists.*overwrite=True"):
        export("HardSwish", tmp_path)
    assert (tmp_path / "plugin.cpp").read_text() == "mine"
    assert "IPluginV3" in (export("HardSwish", tmp_path, overwrite=True) / "plugin.cpp").read_text()


def test_the_command(tmp_path):
    target = "-m", "trtdsl", "export-plugin", ROOT / "tests/plugins/nodes.py:Repeat", tmp_path
    assert "--input" in python(*target, "--set", "times=3").stderr
    done = python(*target, "--set", "times=3", "--input", "x=batch,5", "--name", "Tile", "--plugin-version", "2")
    assert done.returncode == 0, done.stderr
    assert 'kName[] = "Tile", kVersion[] = "2"' in (tmp_path / "node.h").read_text()
    assert "int times = 3;" in (tmp_path / "node.h").read_text()


@tensorrt.needs_nvcc
@pytest.mark.parametrize("name", ["Tunable", "Sample"])
def test_the_kernel_and_its_launch_compile_with_no_header_of_tensorrts(tmp_path, name):
    export(name, tmp_path)
    tensorrt.run("nvcc", "-std=c++17", "-arch=compute_80", "-c", "node.cu", cwd=tmp_path)
    assert (tmp_path / "node.o").stat().st_size


@tensorrt.needs_nvcc
def test_axes_that_share_a_dim_must_be_equal(tmp_path):
    (export("QuantizedDot", tmp_path) / "main.cu").write_text("""
    #include <cstdio>
    #include "node.cu"
    using namespace QuantizedDot_plugin;
    int main() {
        const Shape same[] = {{2, {3, 8}}, {2, {3, 8}}}, other[] = {{2, {3, 8}}, {2, {3, 4}}};
        const Fields fields = {{1, 1}, {1}};
        std::printf("%d %s", !refusal(0, same, fields), refusal(0, other, fields));
    }
    """)
    tensorrt.run("nvcc", "-std=c++17", "-arch=compute_80", "main.cu", "-o", "main", cwd=tmp_path)
    assert tensorrt.run(tmp_path / "main").stdout == "1 axis 1 of input 1 must be as long as axis 1 of input 0"


PROGRAM = """
cmake_minimum_required(VERSION 3.18)
project(Program LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)
add_subdirectory(plugin)
add_executable(linked "{driver}")
target_link_libraries(linked PRIVATE {name}_static)
add_executable(loading "{driver}")
target_include_directories(loading SYSTEM PRIVATE "${{TENSORRT_INCLUDE_DIR}}")
target_link_libraries(loading PRIVATE "${{TENSORRT_LIBRARY}}" CUDA::cudart_static)
"""


class Built:
    """An exported plugin, and two programs that call it."""

    def __init__(self, folder, root, name):
        self.folder, self.name = folder, name
        export(name, folder / "plugin", version="2", namespace="tests")
        driver = Path(__file__).with_name("driver.cpp")
        (folder / "CMakeLists.txt").write_text(PROGRAM.format(driver=driver, name=name))
        gpu = td.cuda.device().capability if td.has_gpu() else 80
        tensorrt.build(
            folder, folder / "build", root, f"-DCMAKE_CUDA_ARCHITECTURES={gpu}-real", "-DCMAKE_CXX_STANDARD=17"
        )
        self.library = folder / "build" / "plugin" / f"lib{name}.so"

    def call(self, inputs, shapes, fields={}, how="dlopen", run=False):  # noqa: B006
        """What the driver printed, and with `run`, the outputs."""
        lines, kinds = [], {"float32": "FLOAT32", "int32": "INT32", "int64": "INT64", "uint8": "CHAR"}
        for name, value in fields.items():
            value.tofile(self.folder / name)
            kind = int(getattr(trt.PluginFieldType, kinds[value.dtype.name]))
            lines.append(f"field {name} {kind} {value.size} {name}")
        for index, x in enumerate(inputs):
            (self.folder / f"in{index}").write_bytes(x.tobytes())
            lines.append(f"in {int(to_trt(x.dtype))} in{index} {x.ndim} {' '.join(map(str, x.shape))}")
        sizes = [int(np.prod(shape)) for shape in shapes]
        lines += [f"out {8 * sizes[i]} out{i} {len(s)} {' '.join(map(str, s))}" for i, s in enumerate(shapes)]
        program = self.folder / "build" / ("linked" if how == "linked" else "loading")
        words = how, self.library, self.name, "2", "tests", *["run"] * run
        done = tensorrt.run(program, *words, input="\n".join(lines), cwd=self.folder)
        if not run or "failed" in done.stdout:
            return done.stdout + done.stderr
        types = [from_trt(trt.DataType(int(number))) for number in re.findall(r"type (\d+)", done.stdout)]
        contents = [np.frombuffer((self.folder / f"out{i}").read_bytes(), dtype) for i, dtype in enumerate(types)]
        assert all(set(x[n:].tobytes()) <= {0x55} for x, n in zip(contents, sizes)), "it wrote past an output's end"
        return [x[:n].reshape(shape) for x, n, shape in zip(contents, sizes, shapes)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return functools.cache(lambda root, name: Built(tmp_path_factory.mktemp(name), root, name))


@each_release
def test_it_is_found_however_it_is_loaded(built, root):
    for how in "dlopen", "loadLibrary", "linked":
        for dtype in dtypes.float32, dtypes.float16, dtypes.bfloat16:
            said = built(root, "HardSwish").call([noise(2, 3).astype(dtype)], [(2, 3)], how=how)
            assert said == f"type {int(to_trt(dtype))}\nworkspace 0\n"
    assert "no kernel for inputs" in built(root, "HardSwish").call([np.int32([1])], [(1,)])


@each_release
def test_trtdsl_loads_it_and_creates_it_from_the_nodes_attributes(built, root):
    release = "10.9.0.34" if tensorrt.version_of(root) < (11,) else "11.4.0.106"
    script = f"""
from trtdsl.nn.plugin import exported
from trtdsl.plugins import fields, registry
registry.ready = trt.get_plugin_registry  # the lean runtime comes with no plugins to set up
for slope, size in (0.5, 2), (0.5, 3):
    attributes = dict(slope=slope, size=size, steps=[1, 2.5], on=True, big=2**41, text={Tunable.text!r})
    layer = exported({str(built(root, "Tunable").library)!r}, Kernel("Tunable", "", attributes, [], []))
    try:
        plugin, _ = fields.create(registry.find((layer.name, layer.version, layer.namespace)), layer.fields)
        print(isinstance(plugin, trt.IPluginV3), flush=True)
    except td.PluginError as error:
        print(error, flush=True)
import os; os._exit(0)  # TensorRT would own the plugin
"""
    created, refused = test_lean.run(release, script).splitlines()
    assert created == "True" and "Tunable refuses these fields" in refused


@one_release
def test_a_field_that_does_not_fit_is_refused_by_name(built, root):
    for fields, message in [
        ({"size": np.int32([3])}, "compiled for the default value of the field size"),
        ({"text": np.frombuffer(b"other", np.uint8)}, "default value of the field text"),
        ({"steps": np.float32([1])}, "number of values for the field steps"),
        ({"on": np.float32([0.5])}, "type or range for the field on"),
        ({"on": np.int64([2**40])}, "type or range for the field on"),
        ({"slop": np.float32([1])}, "no field slop"),
    ]:
        assert message in built(root, "Tunable").call([noise(2)], [(2,)], fields)
    assert "failed" not in built(root, "Tunable").call([noise(2)], [(2,)], {"size": np.int64([2])})


@pytest.mark.gpu
@each_release
def test_hard_swish_gives_torchs_numbers(built, root):
    for how, dtype, shape in [
        ("dlopen", torch.float32, (2, 3, 33, 31)),
        ("loadLibrary", torch.float16, (1027,)),
        ("linked", torch.bfloat16, (4, 1, 5)),
        ("linked", torch.float32, (0, 3)),
    ]:
        x = torch.from_numpy(noise(*shape) * 3).to(dtype)
        (y,) = built(root, "HardSwish").call([dtypes.to_numpy(x)], [shape], how=how, run=True)
        torch.testing.assert_close(dtypes.to_torch(y), torch.nn.functional.hardswish(x))


def half(*shape, seed=0):
    return noise(*shape, seed=seed).astype(np.float16)


@pytest.mark.gpu
@one_release
@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Tunable", [noise(7)], {"slope": np.float32([2]), "steps": np.float32([0, 9]), "big": np.int64([2**42])}),
        ("Gain", [half(2, 3, 5), np.float16([[1], [2], [3]])], {}),
        ("SumAndProduct", [noise(3, 1, 5), noise(7, 1)], {}),
        ("Repeat", [half(2, 5)], {"times": np.int64([4])}),
        ("Reverse", [noise(5, 70)], {}),
        ("Sample", [half(3, 900), np.float32([0.5, 800.3])], {}),
        ("RowMaximum", [half(3, 700)], {}),
        ("Centre", [noise(3, 4, 99)], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_nodes_give_their_references_numbers(built, root, name, inputs, attributes):
    twin = type(NODES[name][0]).__new__(type(NODES[name][0]))
    vars(twin).update(vars(NODES[name][0]), **{key: value.squeeze().tolist() for key, value in attributes.items()})
    expected = twin.reference(*(torch.from_numpy(x).float() for x in inputs))
    expected = expected if isinstance(expected, tuple) else [expected]
    results = built(root, name).call(inputs, [tuple(y.shape) for y in expected], attributes, run=True)
    for result, y in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, y, rtol=1e-3 if result.dtype == np.float16 else 1e-5, atol=1e-5)


@pytest.mark.gpu
@one_release
@pytest.mark.parametrize("name", ["QuantizedHardSwish", "QuantizedDot"])
def test_int8_tensors_take_their_scales_from_the_fields(built, root, name):
    node = NODES[name][0]
    inputs = [np.random.default_rng(i).integers(-127, 127, (4, 64), np.int8) for i in range(len(node.input_types))]
    scales = {"input_scales": np.float32([0.031, 0.017][: len(inputs)]), "output_scales": np.float32([0.043])}
    floats = [torch.from_numpy(x * scale) for x, scale in zip(inputs, scales["input_scales"])]
    expected = (node.reference(*floats) / 0.043).round().clamp(-128, 127).numpy()
    (result,) = built(root, name).call(inputs, [expected.shape], scales, run=True)
    assert result.dtype == np.int8 and np.abs(result - expected).max() <= 1 and (result != expected).mean() < 0.01
    assert "need their scales" in built(root, name).call(inputs, [expected.shape], run=True)


@pytest.mark.gpu
@one_release
def test_shapes_that_it_was_not_exported_for_are_refused(built, root):
    assert "must have the shape (any, 5)" in built(root, "Repeat").call([noise(2, 6)], [(6, 6)], run=True)
    assert "another shape" in built(root, "Repeat").call([noise(2, 5)], [(4, 5)], run=True)
    assert "don't broadcast" in built(root, "SumAndProduct").call([noise(2), noise(3)], [(3,), (3,)], run=True)


@pytest.mark.skipif(backend.has_plugins(), reason="this TensorRT has plugin layers")
def test_rtx_runs_the_nodes_own_kernel_in_the_librarys_place():
    node = Add(1.0)
    node.plugin_library = "absent.so"
    assert [kernel.name for kernel in td.build(node, td.Input("x", (2,))).serialized.kernels] == ["Add"]


@pytest.mark.gpu
@pytest.mark.skipif(not backend.has_plugins(), reason="needs standard TensorRT")
@one_release
def test_a_network_is_built_against_the_library(built, root):
    node = Tunable(slope=2.0)
    node.plugin_library = built(root, "Tunable").library
    network = td.trace(node, td.Input("x", (BATCH, 5)))
    engine = network.build()
    np.testing.assert_allclose(engine(noise(3, 5)), network.simulate(noise(3, 5)), rtol=1e-5)
    assert [plugin["name"] for plugin in engine.serialized.plugins] == ["Tunable"]
