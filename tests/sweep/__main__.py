"""Traces and builds a small model of every timm family, and torchvision's models. It fails if any is wrong."""

import argparse
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

from . import models
from .judging import judge


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="such as timm/resnet18 or torchvision/alexnet (default: all)")
    parser.add_argument("--jobs", type=int, default=1, help="processes; most models take up to 4 GB")
    parser.add_argument("--engine", action="store_true", help="also check each fp16 engine on the GPU")
    args = parser.parse_args()
    names, counts = args.names or models.names(), {}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for name, verdict in zip(names, pool.map(judge, names, [args.engine] * len(names))):
            print(f"{name}: {verdict.kind}: {verdict.detail}", flush=True)
            counts.setdefault(name.partition("/")[0], Counter())[verdict.kind] += 1
    for library, kinds in counts.items():
        print(f"{library}, {kinds.total()} models: {', '.join(f'{n} {kind}' for kind, n in kinds.most_common())}")
    return int(any(set(kinds) - {"equal", "refused"} for kinds in counts.values()))


if __name__ == "__main__":
    raise SystemExit(main())
