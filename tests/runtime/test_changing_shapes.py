"""One engine, called with ever-changing shapes."""

import gc
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error, worst_error
from trtdsl import backend, nn
from trtdsl import functional as F
from trtdsl.runtime import footprint, routes, warming
from trtdsl.runtime.plan import Plan

BATCH, LENGTH = td.Dim("batch", 1, 2, 8), td.Dim("length", 1, 16, 400)
rtx_only = pytest.mark.skipif(not backend.compiles_just_in_time(), reason="standard TensorRT does otherwise")


@pytest.fixture(scope="module")
def network():
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).init_random()
    return td.trace(lambda x: block(x) / x.shape[1], td.Input("x", (BATCH, LENGTH, 16)), precision="fp16")


@pytest.fixture(scope="module")
def built(network):
    return network.build()


@pytest.fixture
def engine(built):
    return built.to()


@pytest.fixture
def new_contexts(monkeypatch):
    """Gains an item for each context that is made."""
    made, original = [], Plan.new_context
    monkeypatch.setattr(Plan, "new_context", lambda *args: made.append(None) or original(*args))
    return made


@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc")
def test_memory_that_another_thread_freed_goes_back_to_the_system():
    def fragments():
        return [b"x" * 2**15 for _ in range(2**12)][::64]

    with ThreadPoolExecutor(1) as pool:
        kept = pool.submit(fragments).result()
        before = psutil.Process().memory_info().rss
        footprint.return_freed_memory()
        assert kept and before - psutil.Process().memory_info().rss > 2**26


def graphs(engine):
    return list(engine._executor().runner.recordings)


def check(engine, network, batch, length):
    x = noise(batch, length, 16, seed=length)
    assert relative_error(engine(x), network.simulate(x)) < 5e-3


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"width": 3}, td.ArgumentError, "no Dim 'width'; its Dims are batch, length"),
        ({"batch": [1, 9]}, td.ShapeError, r"batch in 1\.\.8, but got 9"),
        ({"batch": "8"}, td.ArgumentError, "takes a size"),
        ({"batch": []}, td.ArgumentError, "takes a size"),
        ({"batch": range(1, 9), "length": range(1, 400)}, td.ArgumentError, "3,192 sets of shapes.*raise max_graphs"),
    ],
)
def test_a_warm_up_refuses_bad_sizes_at_once(engine, sizes, error, message):
    with pytest.raises(error, match=message):
        engine.warm_up(**sizes)


def test_the_count_of_shapes_that_took_too_much_memory_becomes_the_bound(monkeypatch):
    monkeypatch.setattr(footprint, "_allowance", lambda: 2**25)
    account = footprint.Footprint(8)
    assert not account.is_full(1023, 1) and account.is_full(1024, 1)
    with account.watching():
        held = np.ones(2**27, np.uint8)
    assert held.all() and account.is_full(40, 1)
    account.reset()
    assert not account.is_full(39, 1) and account.is_full(40, 1)
    account.expect(100)
    assert not account.is_full(100, 100)


@pytest.mark.gpu
class TestOnTheGpu:
    @rtx_only
    def test_a_new_shape_costs_no_context_and_no_memory(self, engine, network, new_contexts):
        check(engine, network, 8, 400)
        gc.collect()  # or other tests' engines might be freed meanwhile
        contexts, memory = len(new_contexts), torch.cuda.memory_allocated()
        for length in [*range(20, 320)] * 2:
            engine(noise(1 + length % 8, length, 16))
        assert (len(new_contexts), torch.cuda.memory_allocated()) == (contexts, memory)
        assert len(graphs(engine)) == 300
        for length in 20, 319, 77:
            check(engine, network, 1 + length % 8, length)

    def test_a_shape_gets_its_graph_when_it_comes_again_and_the_same_bits(self, engine):
        x = noise(3, 9, 16)
        first = engine(x)
        assert graphs(engine) == []
        for _ in range(2):
            np.testing.assert_array_equal(engine(x), first)
            assert len(graphs(engine)) == 1

    def test_growing_shapes_and_then_the_earlier_ones(self, engine, network):
        """Activations that stay laid out for a smaller shape overlap."""
        for batch, length in [(1, 1), (1, 1), (3, 40), (3, 40), (8, 400), (8, 400), (1, 1), (3, 40)] * 2:
            check(engine, network, batch, length)

    @pytest.mark.parametrize("own_graph", [False, True])
    def test_a_graph_that_copies_sizes_from_the_host_keeps_its_own(self, own_graph):
        def stretch(F, x):
            return F.interpolate(x, scale_factor=2, mode="linear")

        engine = td.build(lambda x: stretch(F, x), td.Input("x", (2, 16, LENGTH)), precision="fp16")
        replays = []
        for length in 5, 37, 300:
            x = torch.randn(2, 16, length, device="cuda")
            engine(x)
            if own_graph:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    y = engine(x)
            replays.append((x, (graph, y) if own_graph else None))
        for x, own in replays * 3:
            x.normal_()
            y = own[0].replay() or own[1] if own else engine(x)
            assert relative_error(y, stretch(torch.nn.functional, x)) < 2e-3
        assert own_graph or len(graphs(engine)) == 3

    def test_graphs_may_each_have_a_context_as_on_standard_tensorrt(self, engine, network, monkeypatch):
        monkeypatch.setattr(backend, "graphs_share_contexts", lambda: False)
        for length in [90, 9, 33] * 3:
            check(engine, network, 3, length)
        recordings = engine._executor().runner.recordings
        assert len({id(recordings.get(key).binding.contexts[0]) for key in graphs(engine)}) == 3
        for length in 33, 34:  # with a graph of ours, and without
            engine(x := torch.randn(3, length, 16, device="cuda"))
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = engine(x)
            check(engine, network, 3, 35 + length)
            graph.replay()
            assert relative_error(y, network.simulate(x)) < 5e-3

    def test_shapes_that_come_once_displace_no_graph(self, engine, network):
        engine = engine.to(max_graphs=2)
        for length in 51, 51, 50, 50, *range(20, 30), *range(20, 30):
            engine(noise(1, length, 16))
        assert [key.layout.shapes[0][1] for key in graphs(engine)] == [51, 50]
        for _ in range(8):
            check(engine, network, 1, 40)
        assert [key.layout.shapes[0][1] for key in graphs(engine)] == [50, 40]

    def test_threads_with_more_shapes_than_are_remembered(self, engine, network, monkeypatch):
        monkeypatch.setattr(footprint, "MOST_SHAPES", 20)
        engine, x = engine.to(max_graphs=4), noise(8, 20, 16)
        expected = {length: network.simulate(x[:, :length]) for length in range(14, 19)}

        def work(seed):
            for batch, length in np.random.default_rng(seed).integers((1, 14), (9, 19), (25, 2)):
                with torch.cuda.stream(torch.cuda.Stream()):
                    rows = x[:batch, :length]
                    y = engine(rows if seed % 2 else torch.tensor(rows).cuda())
                    assert relative_error(y, expected[length][:batch]) < 5e-3

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        assert len(engine._executor().runner.layouts) <= 20

    @rtx_only
    @pytest.mark.parametrize(("overhead", "pieces"), [(0, [4, 2, 1]), (1.2, [8]), (100, [8])])
    def test_batches_between_exact_profiles(self, monkeypatch, tmp_path, overhead, pieces):
        monkeypatch.setenv("TRTDSL_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(routes, "overhead", lambda *times: overhead)

        def model(x, ids, shift):
            return x * 2 + shift, ids[:, None].expand(-1, 3).flatten() + 1

        inputs = td.Input("x", (BATCH, 2**16)), td.Input("ids", (BATCH,), "int32"), td.Input("shift", (1,))
        engine = td.build(model, *inputs, check=False)
        for rows, on_device in itertools.product([3, 7, 5, 6, 7], [False, True]):
            arrays = noise(rows, 2**16, seed=rows), np.arange(rows, dtype=np.int32), noise(1)
            y, ids = engine(*(torch.tensor(array).cuda() if on_device else array for array in arrays))
            assert relative_error(y, arrays[0] * 2 + arrays[2]) < 1e-6
            assert ids.tolist() == (arrays[1].repeat(3) + 1).tolist()
        assert all(key.layout.is_exact for key in graphs(engine))
        route = engine._executor().route(tuple(array.shape for array in arrays))
        assert [piece.layout.shapes[0][0] for piece in route.pieces] == pieces
        tensors = [torch.tensor(array).cuda() for array in arrays]
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y, _ = engine(*tensors)
        graph.replay()
        streamed = next(engine.map([arrays]))[0]
        assert worst_error((y, streamed), [arrays[0] * 2 + arrays[2]] * 2) < 1e-6
        assert engine.benchmark(*arrays) > 0 and engine.profile(*arrays).layers

    def test_a_batch_whose_rows_mix_isnt_padded(self):
        engine, x = td.build(lambda x: x - x.mean(0), td.Input("x", (BATCH, 5))), noise(3, 5)
        np.testing.assert_allclose(engine(x), x - x.mean(0), atol=1e-6)

    def test_after_a_warm_up_calls_find_everything_ready(self, engine, network, new_contexts):
        example = noise(3, 77, 16)
        assert engine.warm_up(example, batch=[1, 5], length=(9, 16)) is engine
        before = len(new_contexts), set(graphs(engine))
        for batch, length in [(3, 77), *itertools.product([1, 5], [9, 16])]:
            check(engine, network, batch, length)
        assert (len(new_contexts), set(graphs(engine))) == before
        specialized = {((3, 77, 16),), ((1, 9, 16),), ((5, 9, 16),)}
        assert not backend.compiles_just_in_time() or engine._executor().runner.specialized == specialized

    @rtx_only
    def test_specialised_kernels_that_differ_arent_used(self, engine, network, monkeypatch):
        monkeypatch.setattr(warming, "_BOUNDS", np.array([-1, -1]))
        assert engine.warm_up(length=9)._executor().runner.specialized == set()
        check(engine, network, 2, 9)

    @rtx_only
    def test_a_plain_warm_up_takes_each_profile(self, engine):
        assert sorted(key.layout.shapes[0][0] for key in graphs(engine.warm_up())) == [1, 2, 4, 8]
