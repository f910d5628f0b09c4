"""Runs torch's own samples through trtdsl, and counts the outcomes. It fails if any is wrong or a bare exception."""

import argparse
import multiprocessing
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import trtdsl as td

from .judging import BARE, LEFT_OUT, OUTCOMES, REFUSED, WRONG, describe, judge
from .samples import groups

GROUPS = groups()


def _options():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names of operations")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--engine", action="store_true", help="run real engines on the GPU")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every N-th sample")
    parser.add_argument("--verbose", action="store_true", help="also list what is refused or left out")
    options = parser.parse_args()
    if options.engine and not td.has_gpu():
        parser.error(f"--engine needs a GPU, but {td.cuda.unavailable()}")
    if min(options.jobs, options.every) < 1:
        parser.error("--jobs and --every must be 1 or more")
    return options


def _run(modes, every, number):
    """One group's outcomes. Each group starts at another sample, so that small ones are taken in their turn."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", category=UserWarning)
    torch.backends.mha.set_fastpath_enabled(False)  # it gives zeros at padded positions
    return [
        (mode, outcome, f"{sample.name} ({describe(sample)}): {reason}")
        for sample in list(GROUPS[number][1]())[number % every :: every]
        for mode, (outcome, reason) in zip(modes, judge(sample, modes))
    ]


def main():
    options = _options()
    modes = ["engine"] if options.engine else ["simulator", "constants"]
    numbers = [number for number, (name, _) in enumerate(GROUPS) if re.search(options.only, name)]
    listed = (WRONG, BARE, REFUSED, LEFT_OUT) if options.verbose else (WRONG, BARE)
    counts = Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:  # CUDA can't be forked
        for rows in (pool.map if options.jobs > 1 else map)(partial(_run, modes, options.every), numbers):
            for mode, outcome, text in rows:
                counts[mode, outcome] += 1
                if outcome in listed:
                    print(f"{outcome}, {mode}: {text}", flush=True)
    print(f"torch {torch.__version__}")
    for mode in modes:
        print(f"{mode}: " + ", ".join(f"{counts[mode, outcome]} {outcome}" for outcome in OUTCOMES))
    return any(outcome in (WRONG, BARE) for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
