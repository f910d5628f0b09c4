"""ResNet-18 in each precision that this TensorRT builds, and over a dynamic batch."""

import argparse
from typing import Any

import trtdsl as td
import zoo
from tests.support import relative_error
from trtdsl import backend
from trtdsl.runtime.timing import race

from . import subjects
from .tables import times
from .turns import Job, Measurement


def precisions() -> Measurement:
    model, (x,) = zoo.load("resnet18", subjects.reference("resnet18")), subjects.inputs_for("resnet18", 32)
    static, batch = td.Input("x", x.shape), td.Dim("batch", 1, 32, 32)
    dynamic, calibration = td.Input("x", (batch, *x.shape[1:])), td.calibrate(model, static, batches=[x])
    variants: dict[str, Any] = {
        "fp16": (static, {"precision": "fp16"}),
        "fp16, no rewrites": (static, {"precision": "fp16", "rewrites": False}),
        "fp16, with only a profile for batches 1 to 32": (dynamic, {"precision": "fp16", "profiles": [batch]}),
        "bf16": (static, {"precision": "bf16"}),
        "bf16, no rewrites": (static, {"precision": "bf16", "rewrites": False}),
        "fp32": (static, {"precision": "fp32"}),
        "fp8": (static, {"precision": "fp8", "calibration": calibration}),
    }
    if not backend.int8_refusal():
        variants["int8"] = (static, {"precision": "int8", "calibration": calibration})
    engines = [td.build(model, spec, check=False, **options) for spec, options in variants.values()]
    expected, (tensor,) = td.trace(model, static).simulate(x), subjects.on_device([x])
    errors = [f"{relative_error(engine(x), expected):.0e}" for engine in engines]
    timers = [subjects.torch_timer(subjects.settled(engine, tensor)) for engine in engines]
    yield
    found = race(timers, 0.1)
    rows = [(label, ms, times(found[0] / ms), error) for label, ms, error in zip(variants, found, errors)]
    return [("ResNet-18, batch 32", "ms", "Against fp16", "Error"), *rows]


def jobs(args: argparse.Namespace) -> list[Job]:
    return [Job(precisions, (), 3)]
