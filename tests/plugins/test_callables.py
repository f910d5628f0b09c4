"""Nodes whose kernel is a Python method on device arrays."""

import warnings

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, TOLERANCE, TorchScale
from tests.support import noise, relative_error

SPEC = td.Input("x", (BATCH, 1000))


class Doubles(td.CustomNode):
    def reference(self, x):
        return x * 2


def around(node):
    return td.build(lambda x: node(x + 1) - x, SPEC)


def unchecked(node, reason):
    with pytest.warns(td.CheckWarning, match=f"Not checked: .*{reason}"):
        return around(node)


def check_doubling(engine):
    """The first call warms up and captures, so later ones show whether the graph holds the kernel."""
    for seed in range(3):
        assert relative_error(engine(noise(2, 1000, seed=seed)), noise(2, 1000, seed=seed) + 2) < 1e-6


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_torch_kernel(runner, precision):
    run = runner(td.trace(lambda x: TorchScale(2)(x + 1) - x, SPEC, precision=precision))
    for batch in (1, 3):
        assert relative_error(run(noise(batch, 1000)), noise(batch, 1000) + 2) < TOLERANCE[precision]


@pytest.mark.gpu
def test_temporaries_stay_the_graphs_own():
    engine = around(TorchScale(2))
    check_doubling(engine)
    executor = engine._executor()
    assert list(executor.runner.recordings)
    torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.ExternalStream(executor.stream)):
        bystanders = [torch.full((2, 1000), 7.0, device="cuda") for _ in range(64)]
    check_doubling(engine)
    assert all((tensor == 7).all() for tensor in bystanders)


@pytest.mark.gpu
def test_without_graphs_the_kernel_follows_the_callers_stream():
    engine, x = around(TorchScale(2)).to(max_graphs=0), torch.randn(2, 1000, device="cuda")
    check_doubling(engine)
    assert relative_error(engine(x), x + 2) < 1e-6
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert relative_error(engine(x * 3), x * 3 + 2) < 1e-6


@pytest.mark.gpu
def test_outputs_and_a_workspace_follow_the_inputs():
    class Extremes(td.CustomNode):
        def outputs(self, x):
            return td.Spec(x.shape[:1], x.dtype), td.Spec(x.shape[:1], "int64")

        def workspace(self, x):
            return x.numel() * 4

        def kernel(self, x, largest, where, workspace):
            torch.max(torch.abs(x, out=workspace.view(x.dtype).view(x.shape)), 1, out=(largest, where))

        def reference(self, x):
            return x.abs().max(1)

    largest, where = td.build(Extremes(), SPEC)(x := noise(3, 1000))
    np.testing.assert_array_equal(largest, np.abs(x).max(1))
    np.testing.assert_array_equal(where, np.abs(x).argmax(1))


@pytest.mark.gpu
def test_a_cupy_kernel():
    cupy = pytest.importorskip("cupy")

    class WithCupy(Doubles):
        arrays = "cupy"

        def kernel(self, x, y):
            cupy.subtract(x * 3, x, out=y)

    check_doubling(around(WithCupy()))


def pycuda_doubling(use_stream):
    driver = pytest.importorskip("pycuda.driver")
    source = 'extern "C" __global__ void twice(float* x, float* y) { y[blockIdx.x] = 2 * x[blockIdx.x]; }'
    cubin, loaded = td.plugins.nvrtc.compile_source(source, "twice", td.cuda.device().capability), []

    class WithPycuda(Doubles):
        arrays = "pycuda"

        def kernel(self, x, y, stream):
            if not loaded:
                loaded.append(driver.module_from_buffer(cubin).get_function("twice"))
            loaded[0](x, y, block=(1, 1, 1), grid=(x.size, 1), stream=stream if use_stream else None)

    return around(WithPycuda())


@pytest.mark.gpu
def test_a_pycuda_kernel():
    check_doubling(pycuda_doubling(use_stream=True))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Not checked")  # unless the cache has the verdict on its twin above
def test_a_pycuda_kernel_that_ignores_its_stream_is_caught():
    with pytest.raises(td.PluginError, match="no work on the engine's stream"):
        pycuda_doubling(use_stream=False)(noise(2, 1000))


@pytest.mark.gpu
def test_a_torch_kernel_on_another_stream_is_caught():
    class Elsewhere(Doubles):
        def kernel(self, x, y):
            with torch.cuda.stream(torch.cuda.default_stream()):
                torch.mul(x, 2, out=y)

    engine = unchecked(Elsewhere(), "no work on the engine's stream")
    with pytest.raises(td.PluginError, match="no work on the engine's stream"):
        engine(noise(2, 1000))


@pytest.mark.gpu
def test_a_kernel_that_returns_its_result_is_caught():
    class Returns(Doubles):
        def kernel(self, x, y):
            return x * 2

    engine = unchecked(Returns(), "write into its output")
    with pytest.raises(td.PluginError, match="write into its output"):
        engine(noise(2, 1000))


@pytest.mark.gpu
def test_a_kernel_that_synchronises_runs_without_a_graph():
    class Waits(Doubles):
        def kernel(self, x, y):
            y.copy_(x * (x[0, 0] * 0 + 2).item())

    engine = around(Waits())
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        check_doubling(engine)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*without a CUDA graph")
        check_doubling(around(TorchScale(2)))


@pytest.mark.gpu
def test_an_exception_in_a_kernel_reaches_the_caller():
    class Picky(Doubles):
        def kernel(self, x, y):
            if len(x) == 3:
                raise KeyError("three")
            torch.mul(x, 2, out=y)

    engine = unchecked(Picky(), "three")
    for _ in range(2):
        with pytest.raises(KeyError, match="three"):
            engine(noise(3, 1000))
    check_doubling(engine)
