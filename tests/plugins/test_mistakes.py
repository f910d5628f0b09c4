"""What a badly defined node is told while it is traced, with no GPU."""

import inspect

import numpy as np
import pytest

import trtdsl as td
from tests.plugins.nodes import BATCH, Add
from tests.support import noise

SPEC = td.Input("x", (BATCH, 3))
CUDA = "__global__ void kernel(const T* x, int n, T* y) {}"


def node(**body):
    return type("Mine", (td.CustomNode,), {"reference": lambda self, x: x} | body)()


class BadElement(td.CustomNode):
    elementwise = """
    float twice = 2 * x;
    y = twise;
    """

    def reference(self, x):
        return x


class BadKernel(td.CustomNode):
    limit: int = 3
    cuda = """
    #include <cuda_fp16.h>
    __global__ void kernel(const T* x, int n, T* y) {
        y[0] = twise;
    }
    """

    def reference(self, x):
        return x


@pytest.mark.parametrize("cls", [BadElement, BadKernel])
def test_a_compile_error_points_at_the_line_in_the_python_file(cls):
    lines, first = inspect.getsourcelines(cls)
    line = first + next(index for index, text in enumerate(lines) if "= twise" in text)
    with pytest.raises(td.PluginError) as caught:
        td.trace(cls(), SPEC)
    assert f'File "{__file__}", line {line}: error: identifier "twise" is undefined' in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "exactly one of"),
        ({"elementwise": "y = x;", "cuda": CUDA}, "exactly one of"),
        ({"kernel": CUDA}, "exactly one of"),
        ({"elementwise": "y = x;", "reference": td.CustomNode.reference}, "needs a reference"),
        ({"elementwise": "y = x;", "reference": lambda self, x, z: x}, "reference must take 1 tensors"),
        ({"elementwise": "y = y;", "reference": lambda self, y: y}, "'y' twice"),
        ({"elementwise": "y = x;", "__annotations__": {"x": int}, "x": 1}, "'x' twice"),
        ({"elementwise": "y = x;", "__annotations__": {"default": int}, "default": 1}, "'default' already means"),
        ({"elementwise": "y = x;", "__annotations__": {"größe": int}, "größe": 1}, "can't be a name"),
        ({"elementwise": "y = x;", "__annotations__": {"launch": int}, "launch": 1}, "hides CustomNode's own"),
        ({"elementwise": "y = x;", "__annotations__": {"table": dict}, "table": {}}, "table is a dict"),
        ({"cuda": "__global__ void other() {}"}, "must define `__global__ void kernel"),
        ({"cuda": CUDA.replace("int n, ", "")}, "1 input pointers, 1 ints and 1 output pointers, in"),
        ({"cuda": CUDA.replace("int n", "float n")}, "1 input pointers, 1 ints"),
        ({"cuda": CUDA, "workspace": lambda self, x: 8}, "then the workspace"),
        ({"cuda": CUDA, "workspace": 8}, "workspace must be a method"),
        ({"cuda": CUDA, "outputs": lambda self, x: x.shape}, "must return td.Spec"),
        ({"cuda": CUDA, "outputs": lambda self, x: td.Spec((-1, 3), x.dtype)}, "whole numbers of 0 or more"),
        ({"cuda": CUDA, "launch": lambda self, x: (1, 32)}, "must return td.Launch"),
        ({"cuda": CUDA, "launch": lambda self, x: td.Launch(min(x.numel(), 9), 32)}, "td.sym_min"),
        ({"cuda": CUDA, "launch": lambda self, x: td.Launch(1 if x.shape[0] == 1 else 2, 32)}, "dynamic size"),
        ({"kernel": lambda self, x: x}, "kernel must take 2 tensors"),
        ({"kernel": lambda self, x, y: None, "arrays": "jax"}, "is 'jax'"),
        ({"kernel": lambda self, x, y: None, "aot": True}, "only CUDA source"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(body, message):
    with pytest.raises(td.PluginError, match=message):
        td.trace(node(**body), SPEC)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((1,), {"value": 2}), ((), {"valeu": 1})])
def test_the_constructor_takes_exactly_the_annotated_attributes(args, kwargs):
    with pytest.raises(td.ArgumentError, match="value"):
        Add(*args, **kwargs)


def test_source_may_be_set_on_the_instance():
    mine = node()
    mine.elementwise = "y = x * 17;"
    kernel = td.trace(mine, SPEC)._trace.graph.node_calls[0].kernel
    assert "y = x * 17;" in kernel.source and not kernel.attributes


def test_a_traced_network_keeps_its_attributes():
    add = Add(1)
    network = td.trace(add, SPEC)
    add.value = 100
    np.testing.assert_array_equal(network.simulate(noise(2, 3)), noise(2, 3) + 1)


@pytest.mark.parametrize(
    ("parameters", "precision", "dtype", "message"),
    [
        ("const float* x, int n, float* y", "fp16", "float32", r"input 0 as `float\*`, but it is float16.*`T\*`"),
        ("const T* x, int n, float* __restrict__ y", "bf16", "float32", "output 0 as `float.*bfloat16"),
        ("const __half* x, int n, T* y", "fp32", "float32", "`__half.*float32"),
        ("const double* x, int n, T* y", "fp32", "float32", "`double.*float32"),
        ("const int* x, int n, T* y", "fp32", "int64", r"`int\*`, but it is int64; declare it as `long long\*`"),
        ("const float* x, int n, T* y", "fp32", "uint8", "`float.*uint8"),
    ],
)
def test_a_pointer_of_the_wrong_type_is_refused(parameters, precision, dtype, message):
    cuda = f"#include <cuda_fp16.h>\n__global__ void kernel({parameters}) {{}} // the end"
    with pytest.raises(td.PluginError, match=message):
        td.trace(node(cuda=cuda), td.Input("x", (4,), dtype), precision=precision)


@pytest.mark.parametrize("pointee", ["__half", "__half2", "uint4", "unsigned short", "char", "void"])
def test_a_kernel_may_read_vectors_bits_and_bytes(pointee):
    layer = node(cuda=f"__global__ void kernel(const {pointee}* x, int n, {pointee}* y) {{}}")
    assert td.trace(layer, SPEC, precision="fp16").outputs[0].shape == ("batch", 3)
