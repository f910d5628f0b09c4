"""Compares torch, the simulator and, where there is a GPU, the engine on random programs, and shrinks what fails."""

import argparse
import math
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import trtdsl as td

from .generator import PRECISIONS, generate
from .judging import judge
from .shrinking import shrink
from .worker import Worker


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--kernels", action="store_true", help="with our own kernels, which a CPU emulates")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which to start and shrink no more")
    args = parser.parse_args()
    print(f"{td.backend.release()}\n", flush=True)  # without TensorRT this raises, where each program would be refused
    on_engine, end = td.has_gpu(), time.monotonic() + args.seconds
    seeds, kinds = iter(range(args.first, args.first + args.count)), []

    def work(worker):
        while time.monotonic() < end and (seed := next(seeds, None)) is not None:
            program = worker.call(generate, seed, args.precisions, args.kernels)
            found = {program: worker.call(judge, program, on_engine)}
            verdict = found[program]
            kinds.append(verdict.kind)
            if len(kinds) % 100 == 0:
                print(f"{len(kinds)} programs so far\n", flush=True)

            def fails_alike(candidate, found=found, verdict=verdict):
                return (
                    time.monotonic() < end
                    and found.setdefault(candidate, worker.call(judge, candidate, on_engine))[:2] == verdict[:2]
                )

            if verdict.is_fault:
                program = shrink(program, fails_alike)
                print(
                    f"Seed {seed}: {' in the '.join(verdict[:2])}: {found[program].detail}\n{program}\n{program!r}\n",
                    flush=True,
                )
            elif verdict.kind == "refused":
                print(f"Seed {seed}: refused: {verdict.detail.splitlines()[0]}\n", flush=True)

    multiprocessing.set_forkserver_preload(
        ["tests.fuzz.generator", "tests.fuzz.judging", "trtdsl.simulator", "torch._dynamo"]
    )
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(args.jobs) as pool:
        os.environ["TRTDSL_CACHE_DIR"] = cache
        list(pool.map(work, [Worker() for _ in range(args.jobs)]))
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common())
    print(f"{len(kinds)} programs on the {'engine and the ' * on_engine}simulator: {counts}")
    return int("wrong" in kinds or "failed" in kinds)


if __name__ == "__main__":
    raise SystemExit(main())
