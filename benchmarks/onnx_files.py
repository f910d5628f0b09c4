"""Engines from fp32 ONNX files with `precision="fp16"`, against the zoo's hand-written models."""

import argparse
import copy
from typing import Any

import torch

import trtdsl as td
from trtdsl.runtime.timing import race

from . import peers, subjects
from .tables import Table, times
from .turns import Job, Measurement

MODELS = ["resnet50", "mobilenet_v3_large", "vit_b_16", "yolov8n", "all_minilm_l6_v2"]


def converted(name: str, batch: int) -> Measurement:
    reference, arrays = subjects.reference(name), subjects.inputs_for(name, batch)
    inputs, tensors = subjects.declared(arrays), subjects.on_device(arrays)
    content = peers.exported(subjects.Served(name, copy.deepcopy(reference), torch.float32), arrays, inputs, None)
    networks = (
        td.from_onnx(content, precision="fp16"),
        td.trace(subjects.ours(name, reference), *inputs, precision="fp16"),
    )
    engines, expected = (
        [network.build(check=False) for network in networks],
        subjects.expected(name, reference, tensors),
    )
    errors = [f"{subjects.error(engine(*tensors), expected):.0e}" for engine in engines]
    del reference, content, networks, expected
    yield
    file, zoo = race([subjects.torch_timer(subjects.settled(engine, *tensors)) for engine in engines], 0.2)
    return [f"`{name}`", batch, file, zoo, times(file / zoo), *errors]


def jobs(args: argparse.Namespace) -> list[Job]:
    return [Job(converted, (name, batch)) for name in args.models or MODELS for batch in args.batches]


def report(results: list[Any]) -> list[Table]:
    return [[("Model", "Batch", "From the file", "The zoo's", "Ratio", "Error", "The zoo's error"), *results]]
