"""Preparing measurements on every core, then making them one at a time, with a journal to resume from.

A job is a generator function and its arguments. What comes before its `yield` is preparation. What comes after runs
while every other process is idle, and returns rows as JSON data.
"""

import contextlib
import gc
import io
import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

import trtdsl as td
from tests.support import ROOT
from trtdsl import backend
from trtdsl.core import storage, writing

Measurement = Generator[None, None, Any]
_JOBS_PER_WORKER = 5  # that are held on the GPU at once
_CODE = (".py", ".cuh")
_held: dict[str, Measurement] = {}  # in a worker
_shared: dict[str, Any] = {}


class Job(NamedTuple):
    function: Callable[..., Measurement]
    arguments: tuple[Any, ...] = ()
    weight: float = 1  # heavy ones are prepared first

    @property
    def key(self) -> str:
        return " ".join([self.function.__name__, *map(str, self.arguments)])


def setup() -> dict[str, Any]:
    """All that has to be the same for two rows to belong in one table."""
    sources = sorted(
        path for folder in ("trtdsl", "zoo") for path in (ROOT / folder).rglob("*") if path.suffix in _CODE
    )
    found = {"TensorRT": backend.release(), "torch": torch.__version__, "cores": len(os.sched_getaffinity(0))}
    if td.has_gpu():
        card = str(torch.cuda.get_device_properties(0).uuid)
        found |= {"GPU": str(td.cuda.device()), "card": card, "driver": td.cuda.release(td.cuda.driver_version())}
    return found | {"code": storage.digest(*(path.read_bytes() for path in sources))[:12]}


class Journal:
    """The finished jobs' results, which are saved one by one if there is a file."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.setup = path, setup()
        earlier = json.loads(path.read_text()) if path and path.exists() else {"setup": self.setup, "results": {}}
        if changed := [name for name, value in self.setup.items() if earlier["setup"].get(name) != value]:
            raise SystemExit(f"{path} is from a run with another {changed[0]}; delete it, or name another file")
        self.results: dict[str, Any] = earlier["results"]

    def add(self, key: str, result: Any) -> None:
        self.results[key] = result
        if self._path:
            with writing.replacing(self._path) as file:
                file.write(json.dumps({"setup": self.setup, "results": self.results}).encode())


@contextlib.contextmanager
def alone_on_the_gpu() -> Iterator[None]:
    """For a preparation that times kernels to choose among them."""
    with _shared["lock"]:
        yield


def _start_worker(lock: Any) -> None:
    _shared["lock"] = lock
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def _advance(job: Job) -> tuple[Any, str | None]:
    """Runs a job to its `yield`, or on to its end. It returns the result, or the failure."""
    measurement = _held.pop(job.key, None) or job.function(*job.arguments)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            next(measurement)
    except StopIteration as end:
        return end.value, None
    except Exception:  # one model that a peer can't take shouldn't cost the others' figures
        return None, traceback.format_exc(limit=-4)[-1200:]
    _held[job.key] = measurement
    gc.collect()
    gc.freeze()  # or a later measurement might pause for a walk over what a compiler has left
    return None, None


def finish(jobs: Sequence[Job], journal: Journal, workers: int) -> None:
    """Runs the jobs that the journal lacks."""
    pending = sorted((job for job in jobs if job.key not in journal.results), key=lambda job: -job.weight)
    for first in range(0, len(pending), size := workers * _JOBS_PER_WORKER):
        _finish_round(pending[first : first + size], journal, workers)


def _finish_round(jobs: list[Job], journal: Journal, workers: int) -> None:
    context, waiting, taking, start = multiprocessing.get_context("spawn"), iter(jobs), threading.Lock(), time.time()
    lock, homes = context.Lock(), dict[Job, ProcessPoolExecutor]()

    def advance(job: Job, pool: ProcessPoolExecutor, done: str) -> tuple[Any, bool]:
        try:
            result, failure = pool.submit(_advance, job).result()
        except BrokenExecutor:
            result, failure = None, "its process crashed"
        news = f"failed: {failure}" if failure else done
        print(f"{time.time() - start:4.0f} s  {job.key} {news}", file=sys.stderr, flush=True)
        return result, not failure

    def prepare(pool: ProcessPoolExecutor) -> None:
        while True:
            with taking:
                job = next(waiting, None)
            if job is None:
                return
            if advance(job, pool, "is prepared")[1]:
                homes[job] = pool

    with contextlib.ExitStack() as stack:
        pools = [ProcessPoolExecutor(1, context, _start_worker, (lock,)) for _ in jobs[:workers]]
        list(stack.enter_context(ThreadPoolExecutor(workers)).map(prepare, map(stack.enter_context, pools)))
        for job in filter(homes.__contains__, jobs):
            result, succeeded = advance(job, homes[job], "is measured")
            if succeeded:
                journal.add(job.key, result)
