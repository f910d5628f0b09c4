"""ResNet-18 in each precision that this TensorRT builds, and over a dynamic batch."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import trtdsl as td
import zoo
from tests.support import relative_error
from trtdsl import backend
from trtdsl.runtime.timing import race

from . import subjects
from .tables import header, row


def run(args: argparse.Namespace) -> None:
    model, (x,) = zoo.load("resnet18", subjects.reference("resnet18")), subjects.inputs_for("resnet18", 32)
    static, batch = td.Input("x", x.shape), td.Dim("batch", 1, 32, 32)
    dynamic, calibration = td.Input("x", (batch, *x.shape[1:])), td.calibrate(model, static, batches=[x])
    variants: dict[str, Any] = {
        "fp16": (static, {"precision": "fp16"}),
        "fp16, no rewrites": (static, {"precision": "fp16", "rewrites": False}),
        "fp16, batch 1 to 32": (dynamic, {"precision": "fp16"}),
        "fp16, batch 1 to 32, one profile": (dynamic, {"precision": "fp16", "profiles": [batch]}),
        "bf16": (static, {"precision": "bf16"}),
        "bf16, no rewrites": (static, {"precision": "bf16", "rewrites": False}),
        "fp32": (static, {"precision": "fp32"}),
        "fp8": (static, {"precision": "fp8", "calibration": calibration}),
    }
    if not backend.int8_refusal():
        variants["int8"] = (static, {"precision": "int8", "calibration": calibration})
    engines = [td.build(model, spec, **options) for spec, options in variants.values()]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda engine: engine(x), engines))
    expected, times = td.trace(model, static).simulate(x), race([engine.replayer(x) for engine in engines])
    header("ResNet-18, batch 32", "ms", "Against fp16", "Error")
    for label, ms, result in zip(variants, times, results):
        row(label, ms, f"{times[0] / ms:.2f}×", f"{relative_error(result, expected):.0e}")
