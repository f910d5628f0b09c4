"""Calling an engine: kinds of array, threads, streams and graphs."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, python

BATCH = td.Dim("batch", min=1, opt=2, max=16)


def affine():
    return td.trace(lambda x: x * 2 + 1, td.Input("image", (BATCH, 3, 4, 5)))


@pytest.fixture(scope="module")
def engine():
    return affine().build()


def test_a_wrong_shape_names_the_input_and_its_range(runner):
    run = runner(affine())
    for shape in [(17, 3, 4, 5), (1, 3, 5, 4), (3, 4, 5)]:
        with pytest.raises(td.ShapeError, match=r"'image'.*batch in 1\.\.16"):
            run(noise(*shape))
    with pytest.raises(td.ShapeError, match=r"'x' got the shape \(3, 2\).*\(1, 2\)"):
        runner(td.trace(td.relu, td.Input("x", (1, 2))))(noise(3, 2))


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_a_host_array_with_only_dlpack(runner):
    x = noise(2, 5, 4, 3).transpose(0, 3, 2, 1)
    np.testing.assert_allclose(runner(affine())(OnlyDLPack(x)), x * 2 + 1, atol=1e-6)


def test_inputs_by_name_and_outputs_in_the_models_form(runner):
    def model(a, ids):
        return {"sum": a + ids, "more": (a, [ids, None], a > 0), 3: a}

    run = runner(td.trace(model, td.Input("a", (BATCH, 2)), td.Input("ids", (BATCH, 2), "int32")))
    a, ids = noise(3, 2), np.arange(6).reshape(3, 2)
    result = run(ids=ids, a=a.astype(np.float64))
    assert list(result) == ["sum", "more", 3] and result["more"][1][1] is None
    np.testing.assert_allclose(result["sum"], a + ids, rtol=1e-6)
    for actual, expected in [(result["more"][0], a), (result[3], a), (result["more"][2], a > 0)]:
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert result["more"][1][0].dtype == np.int32
    np.testing.assert_array_equal(run(a, ids=ids)["sum"], result["sum"])
    with pytest.raises(td.ShapeError, match="batch = 2"):
        run(a, ids[:2])
    with pytest.raises(td.ArgumentError, match="inputs are a, ids"):
        run(a, mask=ids)
    with pytest.raises(td.ArgumentError, match="takes int32, but got float32"):
        run(a, a)
    with pytest.raises(td.ArgumentError, match="don't fit"):
        run(a, ids + 2**40)


def test_strided_inputs_and_kept_results(runner):
    run = runner(affine())
    x = noise(2, 5, 4, 6).transpose(0, 3, 2, 1)[:, ::-2]
    first = run(x)
    run(noise(2, 3, 4, 5, seed=1))
    np.testing.assert_allclose(first, x * 2 + 1, atol=1e-6)
    np.testing.assert_array_equal(run(torch.from_numpy(x.copy()).requires_grad_()), first)


def test_an_assumption_about_sizes_is_enforced(runner):
    def model(x):
        assert x.shape[0] % 2 == 0
        return x + 1

    run = runner(td.trace(model, td.Input("x", (td.Dim("n", 2, 4, 8),))))
    assert run(np.zeros(6, np.float32)).tolist() == [1] * 6
    with pytest.raises(td.ShapeError, match="was traced with"):
        run(np.zeros(3, np.float32))


@pytest.mark.skipif(td.has_gpu(), reason="needs a machine with no GPU")
def test_without_a_gpu_an_engine_says_so_and_never_simulates(engine):
    with pytest.raises(td.DeviceError, match="needs a GPU.*simulate"):
        engine(noise(1, 3, 4, 5))
    with pytest.raises(td.ShapeError):
        engine(noise(17, 3, 4, 5))


@pytest.mark.gpu
class TestOnTheGpu:
    def test_torch_tensors(self, engine):
        x = torch.randn(3, 5, 4, 7, device="cuda").permute(0, 3, 2, 1)[1:, 1:7:2]
        first = engine(x)
        engine(torch.zeros_like(x))
        assert first.is_cuda
        torch.testing.assert_close(first, x * 2 + 1)
        torch.testing.assert_close(engine(x.half()), x.half().float() * 2 + 1)
        unaligned = torch.randn(121, device="cuda")[1:].view(2, 3, 4, 5)
        torch.testing.assert_close(engine(unaligned), unaligned * 2 + 1)

    def test_cupy_arrays(self, engine):
        cupy = pytest.importorskip("cupy")
        x = cupy.asarray(noise(2, 5, 4, 3)).transpose(0, 3, 2, 1)
        with cupy.cuda.Stream(non_blocking=True):
            for value in (x, x.copy(), x[::-1]):
                result = engine(value)
                assert isinstance(result, cupy.ndarray)
                np.testing.assert_allclose(result.get(), value.get() * 2 + 1, atol=1e-6)

    def test_any_array_with_the_cuda_interface(self, engine):
        x = torch.randn(2, 5, 4, 3, device="cuda").permute(0, 3, 2, 1)
        for value in (x, x.contiguous()):
            holder = type("Holder", (), {"__cuda_array_interface__": value.__cuda_array_interface__})()
            torch.testing.assert_close(torch.as_tensor(engine(holder), device="cuda"), x * 2 + 1)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_any_array_with_dlpack(self, engine, dtype):
        x = torch.randn(2, 5, 4, 3, device="cuda", dtype=dtype).permute(0, 3, 2, 1)
        for value in (x, x.contiguous(), x.contiguous()[1:]):
            torch.testing.assert_close(engine(OnlyDLPack(value)), value.float() * 2 + 1)

    def test_the_drivers_memory_and_arrays(self, monkeypatch):
        monkeypatch.setenv("TRTDSL_MEMORY", "driver")
        engine, x = affine().build(), torch.randn(2, 3, 4, 5, device="cuda")
        y = engine(OnlyDLPack(x))
        for result in torch.from_dlpack(y), torch.as_tensor(y, device="cuda"), torch.from_numpy(y.get()).cuda():
            torch.testing.assert_close(result, x * 2 + 1)
        np.testing.assert_allclose(engine(y).get(), y.get() * 2 + 1, atol=1e-6)

    def test_threads_each_get_their_own_answer(self):
        engine = affine().build().to(max_graphs=2)

        def work(seed):
            for step in range(20):
                x = noise(1 + (seed + step // 7) % 3, 3, 4, 5, seed=seed * 100 + step)
                with torch.cuda.stream(torch.cuda.Stream()):
                    y = engine(x) if seed % 2 else engine(torch.from_numpy(x).cuda()).cpu()
                np.testing.assert_allclose(y, x * 2 + 1, atol=1e-6)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))

    def test_a_call_is_ordered_within_the_current_stream(self, engine):
        x = torch.zeros(2, 3, 4, 5, device="cuda")
        engine(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            x += 3
            late = engine(x) * 10
        other = engine(torch.ones_like(x))
        torch.cuda.synchronize()
        assert (late == 70).all() and (other == 3).all()

    def test_a_call_inside_the_callers_own_graph(self, engine):
        x, graph = torch.zeros(2, 3, 4, 5, device="cuda"), torch.cuda.CUDAGraph()
        engine(x)
        with torch.cuda.graph(graph):
            y = engine(x)
        x += 2
        graph.replay()
        assert (y == 5).all()

    @pytest.mark.parametrize("bound", [0, 3])
    def test_graphs_are_bounded_in_number(self, engine, bound):
        engine = engine.to(max_graphs=bound)
        for batch in [16, 1, 2, 3, 4, 5, 1] * 2:
            x = noise(batch, 3, 4, 5)
            np.testing.assert_allclose(engine(x), x * 2 + 1, atol=1e-6)
        assert len(list(engine._executor().runner.recordings)) == bound

    def test_map_keeps_order_through_changes_of_shape_and_a_reused_buffer(self, engine):
        batches = [noise(size, 3, 4, 5, seed=seed) for seed, size in enumerate([4, 4, 4, 4, 1, 4])]
        buffer = td.pinned((4, 3, 4, 5))

        def refilled():
            for batch in batches:
                buffer[: len(batch)] = batch
                yield buffer[: len(batch)]

        for result, batch in zip(list(engine.map(refilled())), batches, strict=True):
            np.testing.assert_allclose(result, batch * 2 + 1, atol=1e-6)
        results = engine.map([batches[0], noise(2, 2)])
        assert next(results).shape == (4, 3, 4, 5)
        with pytest.raises(td.ShapeError):
            next(results)

    def test_profiles_are_chosen_by_shape(self):
        engine = affine().build(profiles=[td.Dim("batch", 1, 1, 2), td.Dim("batch", 4, 8, 16)])
        for size in (1, 16, 2, 4):
            x = noise(size, 3, 4, 5)
            np.testing.assert_allclose(engine(x), x * 2 + 1, atol=1e-6)
        assert [layout.profile for layout in engine._executor().runner.layouts.values()] == [0, 1, 0, 1]
        with pytest.raises(td.ShapeError, match="none of this engine's profiles"):
            engine(noise(3, 3, 4, 5))

    def test_a_pickled_engine_runs(self, engine):
        x = noise(2, 3, 4, 5)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine))(x), engine(x))
        with pytest.raises(td.DeviceError, match="no device 99"):
            engine.to(99)(x)

    @pytest.mark.parametrize("in_a_cycle", [False, True])
    def test_a_dropped_engine_frees_its_memory(self, engine, in_a_cycle):
        gc.collect()
        before, copy = torch.cuda.memory_allocated(), engine.to()
        copy(noise(2, 3, 4, 5))
        copy.itself = copy if in_a_cycle else None
        del copy
        if in_a_cycle:
            gc.collect()
        assert torch.cuda.memory_allocated() == before

    def test_the_profile_names_modules(self):
        model = td.nn.Sequential(td.nn.Conv2d(16, 16, 3), td.nn.ReLU(), td.nn.Conv2d(16, 8, 3)).init_random()
        engine = td.build(model, td.Input("x", (1, 16, 32, 32)), precision="fp16")
        rows = engine.profile().layers
        assert {"0", "2"} <= {path for row in rows for path in row.modules}
        assert all(row.milliseconds >= 0 for row in rows) and engine.benchmark() > 0

    @pytest.mark.parametrize("order", ["pycuda torch", "torch pycuda", "autoinit torch", "pycuda"])
    def test_torch_and_pycuda_in_one_process(self, engine, tmp_path, order):
        pytest.importorskip("pycuda")
        engine.save(tmp_path / "a.plan")
        result = python("-W", "error::UserWarning", "-c", MIXED, tmp_path / "a.plan", *order.split())
        assert result.returncode == 0, result.stderr


MIXED = """
import importlib, sys, threading, numpy as np, trtdsl as td
from concurrent.futures import ThreadPoolExecutor
engine, x = td.load(sys.argv[1], max_graphs=1), np.random.rand(2, 3, 4, 5).astype("f")
for library in sys.argv[2:] * 2:
    if library == "torch":
        import torch
        y = engine(torch.from_numpy(x).cuda()).cpu().numpy()
    else:
        importlib.import_module("pycuda.autoinit" if library == "autoinit" else "pycuda.autoprimaryctx")
        from pycuda import gpuarray
        y = (engine(gpuarray.to_gpu(x)) + 0).get()
    np.testing.assert_allclose(y, x * 2 + 1, atol=1e-6)
    np.testing.assert_allclose(ThreadPoolExecutor().submit(engine, x[:1]).result(), x[:1] * 2 + 1, atol=1e-6)
assert ("torch" in sys.modules) == ("torch" in sys.argv)
"""
