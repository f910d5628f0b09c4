"""What a build's check costs, and whether it raises a false alarm on the zoo."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch

import trtdsl as td
import zoo
from tests.support import python

from . import subjects
from .tables import header, row

PROGRAM = """
import sys, time, numpy as np, trtdsl as td, zoo
batch, check = int(sys.argv[1]), sys.argv[2] == "True"
model = zoo.create("resnet50").init_random()
start = time.perf_counter()
engine = td.build(model, td.Input("x", (batch, 3, 224, 224)), precision="fp16", check=check)
built = time.perf_counter()
engine(np.ones((batch, 3, 224, 224), np.float32))
assert engine.verdict.startswith("It agrees") == check
print(built - start, time.perf_counter() - built)
"""


def cost(batches: list[int]) -> None:
    header("ResNet-50 in fp16, seconds", "Batch", "Build", "First call", "Both")
    for batch in batches:
        with tempfile.TemporaryDirectory() as folder:
            for label, check in ("`check=False`", False), ("Checked", True), ("Checked, from the cache", True):
                done = python("-c", PROGRAM, batch, check, TRTDSL_CACHE_DIR=f"{folder}/{check}")
                if done.returncode:
                    raise td.Error(done.stderr)
                build, call = map(float, done.stdout.split())
                row(label, batch, *(f"{seconds:.1f}" for seconds in (build, call, build + call)))


def _verdict(name: str, precision: str) -> tuple[str, float]:
    torch.set_num_threads(1)
    reference, batch = subjects.reference(name), td.Dim("batch", 1, 2, 2) if precision == "fp16" else 1
    inputs = [td.Input(s.name, (batch, *s.shape[1:]), s.dtype) for s in subjects.declared(subjects.inputs_for(name, 1))]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = zoo.load(name, reference) if name.startswith("yolo") else subjects.ours(name, reference, folder)
        start = time.perf_counter()
        return td.build(model, *inputs, precision=precision, cache=False).verdict, time.perf_counter() - start


def alarms(names: list[str]) -> None:
    """With seeded weights, and YOLO with its NMS. The fp16 engines have a dynamic batch."""
    jobs = list(itertools.product(names, ("fp16", "bf16")))
    header("Model", "Precision", "Seconds on one core", "Verdict")
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), multiprocessing.get_context("spawn")) as pool:
        for job, (verdict, seconds) in zip(jobs, pool.map(_verdict, *zip(*jobs))):
            row(*job, f"{seconds:.0f}", verdict)


def run(args: argparse.Namespace) -> None:
    cost(args.batches)
    print()
    alarms(args.models or subjects.HEADLINE + subjects.OTHERS)
