"""Runs the benchmarks and prints their tables as Markdown."""

import argparse
import importlib

import trtdsl as td
from trtdsl import backend

ON_GPU = ["models", "calls", "precision", "checking"]
ANYWHERE = ["building", "scaling", "accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(ON_GPU + ANYWHERE)} (default: all that can run here)"
    )
    parser.add_argument("--models", nargs="+", help="the zoo names to time (default: one of each family)")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    args = parser.parse_args()
    if unknown := set(args.parts) - {*ON_GPU, *ANYWHERE}:
        parser.error(f"there is no benchmark {min(unknown)!r}")
    if not td.has_gpu() and set(args.parts) & set(ON_GPU):
        parser.error(f"{', '.join(ON_GPU)} need a GPU")
    print(f"{backend.release()}, {td.cuda.device() if td.has_gpu() else 'no GPU'}", flush=True)
    for part in args.parts or ON_GPU * td.has_gpu() + ANYWHERE:
        print(f"\n## {part}\n", flush=True)
        importlib.import_module(f"benchmarks.{part}").run(args)


if __name__ == "__main__":
    main()
