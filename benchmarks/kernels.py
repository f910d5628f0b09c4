"""`kernels=True` on unmodified PyTorch models from outside the zoo, and how long its tuning takes."""

import argparse
import os
import tempfile
import time
from typing import Any
from unittest import mock

import trtdsl as td
import zoo
from trtdsl.plugins.nvrtc import compile_source
from trtdsl.runtime.timing import race

from . import pytorch, subjects
from .tables import Table, times
from .turns import Job, Measurement

MODELS = ["transformers/distilbert-base", "torchvision/deeplabv3_resnet50"]


def outside(name: str, batch: int) -> Measurement:
    model, arrays = pytorch.seeded_model(name), pytorch.inputs_for(name, batch)
    network, tensors = td.trace(model, *subjects.declared(arrays), precision="fp16"), subjects.on_device(arrays)
    engines = [network.build(check=False, kernels=wanted) for wanted in (True, False)]
    error = subjects.error(engines[0](*tensors), subjects.expected(name, model, tensors))
    del model, network
    yield
    own, plain = race([subjects.torch_timer(subjects.settled(engine, *tensors)) for engine in engines], 0.1)
    return {"row": [f"`{name}`", str(batch), own, plain, times(plain / own), f"{error:.0e}"]}


def tuning(batch: int) -> Measurement:
    """A cache of its own, since the other jobs fill the usual one."""
    model, inputs = zoo.create("resnet50").init_random(), subjects.declared(subjects.inputs_for("resnet50", batch))
    yield
    seconds = []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRTDSL_CACHE_DIR=folder):
        for _ in range(2):
            compile_source.cache_clear()
            start = time.perf_counter()
            td.build(model, *inputs, precision="fp16", kernels=True)
            seconds.append(f"{time.perf_counter() - start:.1f}")
    return {"seconds": [f"Batch {batch}", *seconds]}


def jobs(args: argparse.Namespace) -> list[Job]:
    models = [Job(outside, (name, batch), 4) for name in MODELS for batch in args.batches]
    return [*models, Job(tuning, (max(args.batches),))]


def report(results: list[dict[str, Any]]) -> list[Table]:
    heads = {
        "row": ("Model", "Batch", "Kernels", "Plain", "Ratio", "Error"),
        "seconds": ("ResNet-50 with kernels, seconds", "The first build", "The second"),
    }
    return [[head, *(result[key] for result in results if key in result)] for key, head in heads.items()]
