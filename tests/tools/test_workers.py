import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import trtdsl as td
from tests.support import ROOT, noise, python, relative_error

SPEC = td.Input("x", (td.Dim("batch", max=4), 8))


def test_an_engine_pickles_with_its_device():
    engine = td.build(td.relu, SPEC).to(3)
    engine.notes["classes"] = ["a"]
    copy = pickle.loads(pickle.dumps(engine))
    assert (copy.device, copy.inputs, copy.notes) == (3, [SPEC], {"classes": ["a"]})
    assert copy.serialized.plans == engine.serialized.plans


@pytest.mark.gpu
def test_a_spawned_worker_runs_an_engine_that_has_run_here():
    engine, x = td.build(td.nn.Linear(8, 8).init_random(), SPEC), noise(3, 8)
    expected = engine(x)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert relative_error(pool.submit(type(engine).__call__, engine, x).result(), expected) < 1e-3


def test_the_ray_example():
    pytest.importorskip("ray.data")
    result = python(ROOT / "examples" / "ray_batch_inference.py", "--images", 20, "--batch", 8)
    assert result.returncode == 0 and "Classified 20 images" in result.stdout, result.stderr[-2000:]
    assert ("runs the simulator" in result.stdout) != td.has_gpu()
