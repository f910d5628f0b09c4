"""Whether a build's check raises a false alarm on the zoo."""

import argparse
import warnings
from typing import Any

import trtdsl as td
import zoo

from . import subjects
from .tables import Table
from .turns import Job, Measurement


def verdict(name: str, precision: str) -> Measurement:
    """With seeded weights, and YOLO with its NMS. The fp16 engines have a dynamic batch."""
    reference, batch = subjects.reference(name), td.Dim("batch", 1, 2, 2) if precision == "fp16" else 1
    inputs = [td.Input(s.name, (batch, *s.shape[1:]), s.dtype) for s in subjects.declared(subjects.inputs_for(name, 1))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = zoo.load(name, reference) if name.startswith("yolo") else subjects.ours(name, reference)
        found = td.build(model, *inputs, precision=precision, cache=False).verdict
    yield
    return name, precision, found


def jobs(args: argparse.Namespace) -> list[Job]:
    names = args.models or subjects.HEADLINE + subjects.OTHERS
    return [Job(verdict, (name, precision)) for name in names for precision in ("fp16", "bf16")]


def report(results: list[Any]) -> list[Table]:
    return [[("Model", "Precision", "Verdict"), *results]]
