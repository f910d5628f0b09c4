"""Runs torch's own samples through trtdsl, and counts the outcomes. It fails if any is wrong or a bare exception."""

import argparse
import multiprocessing
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import trtdsl as td

from .judging import BARE, EQUAL, OUTCOMES, WRONG
from .running import GROUPS, run_group


def _options():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names of operations")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--engine", action="store_true", help="run real engines on the GPU")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every N-th sample")
    parser.add_argument("--first", type=int, metavar="N", help="look only at each operation's first N in each type")
    parser.add_argument("--verbose", action="store_true", help="list every sample that isn't equal")
    options = parser.parse_args()
    if options.engine and not td.has_gpu():
        parser.error(f"--engine needs a GPU, but {td.cuda.unavailable()}")
    if min(options.jobs, options.every, 1 if options.first is None else options.first) < 1:
        parser.error("--jobs, --every and --first must be 1 or more")
    try:
        options.numbers = [number for number, group in enumerate(GROUPS) if re.search(options.only, group.name)]
    except re.error as error:
        parser.error(f"{options.only!r} is no regular expression: {error}")
    if not options.numbers:
        parser.error(f"no operation or layer matches {options.only!r}")
    return options


def main():
    options, counts = _options(), Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:  # CUDA can't be forked
        for rows in (pool.map if options.jobs > 1 else map)(partial(run_group, options), options.numbers):
            for source, mode, outcome, text in rows:
                counts[source, mode, outcome] += 1
                if outcome in (WRONG, BARE) or (options.verbose and outcome != EQUAL):
                    print(f"{outcome}, {mode}: {text}", flush=True)
    print(f"torch {torch.__version__}, on {'engines' if options.engine else 'the simulator'}")
    for source, mode in dict.fromkeys(key[:2] for key in counts):
        row = {outcome: counts[source, mode, outcome] for outcome in OUTCOMES}
        print(f"{source}, {mode}: {sum(row.values())} samples, " + ", ".join(f"{n} {name}" for name, n in row.items()))
    return any(outcome in (WRONG, BARE) for *_, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
