"""Unmodified PyTorch models from outside the zoo, against the ONNX route: their speed, and the time to a plan."""

import argparse
import contextlib
import statistics
import time
from typing import Any

import numpy as np
import onnxscript  # noqa: F401  (so that the exporter's time leaves out its import)
import torch

import trtdsl as td
from tests.support import noise, relative_error
from tests.zoo.seeded import enliven, images, seed
from trtdsl.core.signature import leaves
from trtdsl.runtime.timing import race

from . import peers, subjects
from .tables import Table, times
from .turns import Job, Measurement

# Each with whether it calls scaled_dot_product_attention, which opset 23 exports as one operator.
MODELS = {
    "transformers/dinov2-small": True,
    "transformers/whisper-tiny-encoder": True,
    "transformers/distilbert-base": True,
    "timm/regnety_016": False,
    "timm/mobilevit_s": True,
    "timm/efficientvit_b1": False,
    "timm/pvt_v2_b1": True,
    "timm/eva02_tiny_patch14_224": True,
    "torchvision/deeplabv3_resnet50": False,
    "ultralytics/yolo12n": False,
}


class _FirstResult(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return leaves(self.model(*inputs))[0]


def _create(name: str) -> torch.nn.Module:
    if name.startswith("ultralytics"):
        from ultralytics.nn.tasks import DetectionModel

        return DetectionModel("yolo12n.yaml", verbose=False)
    if not name.startswith("transformers"):
        from tests.sweep.models import create

        return create(name)[0]
    import transformers

    if "dinov2" in name:
        return transformers.Dinov2Model(transformers.Dinov2Config(hidden_size=384, num_attention_heads=6))
    if "whisper" in name:
        return transformers.WhisperModel(transformers.WhisperConfig(decoder_layers=1)).encoder
    return transformers.DistilBertModel(transformers.DistilBertConfig())


def inputs_for(name: str, batch: int) -> list[np.ndarray]:
    if "bert" in name:
        return subjects.inputs_for("all_minilm_l6_v2", batch)
    size = 640 if "yolo" in name else 224
    return [noise(batch, 80, 3000) if "whisper" in name else images(batch, size, size)]


def seeded_model(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    seeded = seed if "resnet" in name else enliven  # whose statistics make a deep ResNet amplify rounding
    model = seeded(_FirstResult(_create(name)), *map(torch.from_numpy, inputs_for(name, 2)))
    for module in model.modules():
        if hasattr(module, "anchors"):  # Ultralytics' head would keep those that it has cached in float32
            module.shape = None
    return model


def unmodified(name: str, batch: int) -> Measurement:
    model, arrays = seeded_model(name), inputs_for(name, batch)
    inputs, tensors = subjects.declared(arrays), subjects.on_device(arrays)
    start = time.perf_counter()
    engine = td.build(model, *inputs, precision="fp16", check=False, cache=False)
    middle = time.perf_counter()
    plans = {"onnx": peers.onnx_plan(name, model, arrays, inputs)}
    seconds = middle - start, time.perf_counter() - middle
    if MODELS[name]:
        with contextlib.suppress(td.BuildError):
            plans["opset 23"] = peers.onnx_plan(name, model, arrays, inputs, 23)
    plans["unordered"] = engine.serialized.plans[0]
    routes = {label: peers.Stock(plan).graph(*tensors) for label, plan in plans.items()}
    expected = subjects.expected(name, model, tensors)
    errors = {"trtdsl": subjects.error(engine(*tensors), expected)}
    for label, (replay, outputs) in routes.items():
        replay()
        errors[label] = relative_error(outputs[0], expected[0])  # a peer that is wrong is timed all the same
    del model, expected
    yield
    calls = {"trtdsl": subjects.settled(engine, *tensors)} | {label: replay for label, (replay, _) in routes.items()}
    milliseconds = dict(zip(calls, race(list(map(subjects.torch_timer, calls.values())), 0.1)))
    return {"name": name, "batch": batch, "ms": milliseconds, "seconds": seconds, "errors": errors}


def jobs(args: argparse.Namespace) -> list[Job]:
    names = [name for name in MODELS if name in (args.models or MODELS)]
    return [Job(unmodified, (name, batch), 1 + MODELS[name]) for batch in args.batches for name in names]


def report(results: list[dict[str, Any]]) -> list[Table]:
    tables = []
    columns = "trtdsl", "ONNX route", "Ratio", "Unordered", "Error", "Its error", "To a plan, s", "Its time"
    for batch in dict.fromkeys(result["batch"] for result in results):
        table: Table = [(f"Batch {batch}", *columns)]
        ratios = []
        for result in (result for result in results if result["batch"] == batch):
            ms = result["ms"]
            peer = min(ms.keys() & {"onnx", "opset 23"}, key=ms.get)
            ratios.append((ms[peer] / ms["trtdsl"], ms[peer] / ms["unordered"]))
            speeds = ms["trtdsl"], f"{ms[peer]:.3f}{' *' * (peer != 'onnx')}", *map(times, ratios[-1])
            errors = (f"{result['errors'][label]:.0e}" for label in ("trtdsl", peer))
            table.append((f"`{result['name']}`", *speeds, *errors, *(f"{each:.1f}" for each in result["seconds"])))
        means = (times(statistics.geometric_mean(column)) for column in zip(*ratios))
        tables.append([*table, ("Geometric mean", "", "", *means, "", "", "", "")])
    return tables
