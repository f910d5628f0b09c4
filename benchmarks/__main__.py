"""Runs the benchmarks and prints their tables as Markdown."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

import psutil
import torch

import trtdsl as td

from . import tables, turns

USUAL = ["models", "shapes", "calls", "precision", "building"]
ON_THE_CPU = ["scaling", "accuracy"]
PARTS = [*USUAL, "pytorch", "onnx_files", "kernels", "checking", "predictor", "two_stage", *ON_THE_CPU]


def _usual_jobs() -> int:
    on_the_gpu = torch.cuda.get_device_properties(0).total_memory // (3 * 10**9) if td.has_gpu() else 16
    return max(min(len(os.sched_getaffinity(0)), psutil.virtual_memory().total // (7 * 10**9), on_the_gpu, 16), 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: the first five, or with no GPU, what can run)")
    add("--models", nargs="+", help="the names to time, or `more` for the families that the default leaves out")
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--jobs", type=int, default=_usual_jobs(), help="processes; each takes up to 7 GB, and 3 GB on the GPU")
    add("--resume", type=Path, metavar="FILE", help="keep results there, and go on from them on the same card and code")
    args = parser.parse_args()
    possible = PARTS if td.has_gpu() else ["building", *ON_THE_CPU]
    if unknown := set(args.parts) - set(possible):
        parser.error(f"{min(unknown)} needs a GPU" if unknown <= set(PARTS) else f"the parts are {', '.join(PARTS)}")
    parts = {name: importlib.import_module(f"benchmarks.{name}") for name in args.parts or possible[: len(USUAL)]}
    jobs = {name: part.jobs(args) for name, part in parts.items() if name not in ON_THE_CPU}
    journal = turns.Journal(args.resume)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRTDSL_CACHE_DIR"] = folder
        turns.finish([job for each in jobs.values() for job in each], journal, args.jobs)
    print(", ".join(f"{name}: {value}" for name, value in journal.setup.items()))
    for name, part in parts.items():
        print(f"\n## {name}\n", flush=True)
        if name in ON_THE_CPU:
            part.run(args)
        else:
            results = [journal.results[job.key] for job in jobs[name] if job.key in journal.results]
            tables.show(getattr(part, "report", list)(results))
    failed = [job.key for each in jobs.values() for job in each if job.key not in journal.results]
    print(*(f"Failed: {key}" for key in failed), sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
