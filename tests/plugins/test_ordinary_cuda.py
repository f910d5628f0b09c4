"""Kernels as people write them for nvcc, and the limits of a launch."""

import numpy as np
import pytest

import trtdsl as td
from tests.plugins.nodes import BATCH, Centre, RowMaximum
from tests.support import noise, relative_error

CUDA = "__global__ void kernel(const T* x, int n, T* y) {}"


def node(**body):
    return type("Mine", (td.CustomNode,), {"reference": lambda self, x: x} | body)()


def kernel_of(layer, shape=(4,)):
    return td.trace(layer, td.Input("x", shape))._trace.graph.node_calls[0].kernel


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_template_with_cub_and_the_standard_headers(runner, precision):
    x = -np.abs(noise(3, 700)).astype(np.float16).astype(np.float32)
    x[1] = -np.inf
    run = runner(td.trace(RowMaximum(), td.Input("x", (BATCH, 700)), precision=precision))
    np.testing.assert_array_equal(run(x), x.max(1))


def test_a_grid_that_synchronizes(runner):
    run, x = runner(td.trace(Centre(), td.Input("x", (BATCH, 999)))), noise(5, 999) + 3
    for _ in range(4):  # without a CUDA graph, and then with one
        np.testing.assert_allclose(run(x), x - x.mean(), atol=1e-5)


def test_only_a_grid_that_synchronizes_has_to_fit_on_the_gpu_at_once():
    assert kernel_of(Centre()).cooperative
    assert not kernel_of(node(cuda=Centre.cuda.replace("grid.sync();", ""), workspace=lambda self, x: 8)).cooperative


def test_tensor_cores(runner):
    class Product(td.CustomNode):
        input_types = ("float16", "float16")
        cuda = """
        #include <mma.h>
        using namespace nvcuda;
        __global__ void kernel(const half* a, const half* b, float* y) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
            wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
            wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
            wmma::fill_fragment(sum, 0.f);
            wmma::load_matrix_sync(left, a, 16);
            wmma::load_matrix_sync(right, b, 16);
            wmma::mma_sync(sum, left, right, sum);
            wmma::store_matrix_sync(y, sum, 16, wmma::mem_row_major);
        }
        """

        def outputs(self, a, b):
            return td.Spec((16, 16), "float32")

        def launch(self, a, b):
            return td.Launch(1, 32)

        def reference(self, a, b):
            return a @ b

    a, b = noise(16, 16), noise(16, 16, seed=1)
    assert relative_error(runner(td.trace(Product(), a, b))(a, b), a @ b) < 1e-3


def test_constants_and_integer_types_need_no_header(runner):
    class Constants(td.CustomNode):
        elementwise = """
        #include <algorithm>
        const float all[] = {INFINITY, NAN, FLT_MAX, FLT_MIN, FLT_EPSILON, M_PI, M_SQRT1_2, M_LOG2E, M_2_SQRTPI,
                             INT_MIN, float(INT64_MAX), uint8_t(257), std::max(1.f, 2.f)};
        y = all[int32_t(x)];
        """

        def reference(self, x):
            return x.new_tensor(expected)

    info = np.finfo(np.float32)
    expected = [np.inf, np.nan, info.max, info.tiny, info.eps, np.pi, 0.5**0.5, np.log2(np.e), 2 / np.pi**0.5]
    expected = np.float32([*expected, -(2**31), 2**63, 1, 2])
    x = np.arange(len(expected), dtype=np.float32)
    np.testing.assert_array_equal(runner(td.trace(Constants(), x), check=False)(x), expected)


@pytest.mark.parametrize(
    "start",
    [
        "typedef long int64_t; constexpr float INFINITY = 1e30f, M_PI = 3.f;",
        "#define INFINITY __int_as_float(0x7f800000)\n#define FLT_MAX 3.4e38f",
        "#include <stdint.h>\n#include <math.h>\n#include <float.h>\n#include <cuda.h>\n#include <cuda_runtime.h>",
        "#include <type_traits>\n#include <utility>\n#include <cassert>\nstatic_assert(std::is_same_v<T, float>);",
        "#include <array>\n#include <tuple>\nstatic_assert(std::tuple_size<std::array<T, 2>>::value == 2);",
        "#include <cub/cub.cuh>",
    ],
)
def test_a_kernel_may_bring_its_own_names_and_headers(start):
    assert "kernel" in kernel_of(node(cuda=f"{start}\n{CUDA}")).source


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"cuda": f"template <typename A, int N> {CUDA}"}, "template of one type"),
        ({"cuda": CUDA.replace("T* y", "int64_t y")}, "1 input pointers, 1 ints"),
        ({"cuda": CUDA.replace("int n", "int* n")}, "1 input pointers, 1 ints"),
        ({"cuda": CUDA.replace("int n", "int64_t n"), "aot": True}, "no 64-bit sizes"),
        ({"cuda": f"#include <cub/absent.cuh>\n{CUDA}"}, "pip install nvidia-cuda-cccl"),
    ],
)
def test_what_cannot_work_is_refused(body, message):
    with pytest.raises(td.PluginError, match=message):
        kernel_of(node(**body))


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (td.Launch(1, 2048, [1]), r"block=\[2048, 1, 1\].*block's x is at most 1,024"),
        (td.Launch(1, (64, 32), [1]), "at most 1024 threads"),
        (td.Launch(1, (1, 1, 128), [1]), "block's z is at most 64"),
        (td.Launch((1, 70000), 32, [1]), "grid's y is at most 65,535"),
        (td.Launch(4 // 256, 256, [1]), "round the grid up"),
        (td.Launch(1, 32, [1], shared=2**20), "bytes of dynamic shared memory"),
        (td.Launch(1, 32, [2**31]), "declare it as int64_t"),
    ],
)
def test_a_launch_that_no_gpu_takes_is_refused_while_tracing(launch, message):
    with pytest.raises(td.PluginError, match=message):
        kernel_of(node(cuda=CUDA, launch=lambda self, x: launch))


def test_the_kernels_own_bounds_count_and_a_wide_size_has_none():
    with pytest.raises(td.PluginError, match="at most 128 threads, by its __launch_bounds__"):
        kernel_of(node(cuda=CUDA.replace("kernel", "__launch_bounds__(128) kernel")))
    wide = node(cuda=CUDA.replace("int n", "int64_t n"), launch=lambda self, x: td.Launch(1, 32, [2**40]))
    assert kernel_of(wide).wide == [0]


def copying(launch, start=""):
    cuda = f"__global__ void kernel(const T* x, T* y) {{ {start} y[threadIdx.x] = x[threadIdx.x]; }}"
    return node(cuda=cuda, launch=launch)


def test_a_launch_that_fits_only_some_sizes_is_a_warning_and_then_an_error_at_those(runner):
    layer = copying(lambda self, x: td.Launch(1, x.shape[0]))
    with pytest.warns(UserWarning, match=r"block=\[2000, 1, 1\].*will be refused"):
        run = runner(td.trace(layer, td.Input("x", (td.Dim("n", 1, 8, 2000),))), check=False)
    np.testing.assert_array_equal(run(noise(1024)), noise(1024))
    if runner.on_gpu:
        with pytest.raises(td.PluginError, match=r"block=\[1025, 1, 1\].*at most 1,024"):
            run(noise(1025))


@pytest.mark.gpu
def test_static_shared_memory_counts_toward_the_limits():
    start = "__shared__ volatile float own[10000]; own[threadIdx.x * 99] = 0;"
    engine = td.build(copying(lambda self, x: td.Launch(1, 8, shared=20000), start), td.Input("x", (8,)))
    np.testing.assert_array_equal(engine(noise(8)), noise(8))
    engine = td.build(copying(lambda self, x: td.Launch(1, 8, shared=220000), start), td.Input("x", (8,)), check=False)
    with pytest.raises(td.PluginError, match="bytes of dynamic shared memory"):
        engine(noise(8))


@pytest.mark.gpu
def test_a_size_of_64_bits_arrives_whole():
    cuda = "__global__ void kernel(const T* x, int small, int64_t n, T* y) { y[0] = (n >> 40) + small; }"
    layer = node(cuda=cuda, launch=lambda self, x: td.Launch(1, 1, [3, 5 << 40]))
    assert td.build(layer, td.Input("x", (1,)), check=False)(noise(1)).tolist() == [8]
