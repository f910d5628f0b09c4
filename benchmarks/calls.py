"""What lies around the engine: a call, host inputs, and a split at a custom node."""

import argparse
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch

import trtdsl as td
import zoo
from trtdsl import backend
from trtdsl.runtime.timing import Timer, race

from . import peers, subjects
from .subjects import Served, torch_timer
from .tables import times
from .turns import Job, Measurement

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def wall_timer(function: Callable[[int], Any]) -> Timer:
    def measure(runs: int) -> float:
        start = time.perf_counter()
        function(runs)
        return (time.perf_counter() - start) * 1000 / runs

    return measure


def call_overhead(name: str, batch: int) -> Measurement:
    arrays = subjects.inputs_for(name, batch)
    model, (x,) = subjects.ours(name, subjects.reference(name)), subjects.on_device(arrays)
    engine = td.build(model, *subjects.declared(arrays), precision="fp16", check=False)
    y, unaligned = engine(x), torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    crooked = y.new_empty(y.numel() + 1)[1:].view(y.shape)
    with mock.patch.object(backend, "starts_kernels_early", return_value=False):
        unordered = engine.to().replayer(x)
    routes = {
        "A bare graph replay": engine.replayer(x),
        "The same, unordered": unordered,
        "`engine(x)`": torch_timer(subjects.settled(engine, x)),
        "The same on arrays that have to be copied": torch_timer(lambda: engine(unaligned, out=crooked)),
        "The same with `max_graphs=0`": torch_timer(subjects.settled(engine.to(max_graphs=0), x)),
    }
    yield
    found = race(list(routes.values()), 0.2)
    rows = [(label, ms, times(ms / found[0])) for label, ms in zip(routes, found)]
    return [(f"`{name}`, batch {batch}", "ms", "Against a replay"), *rows]


class FromPixels(torch.nn.Module):
    """What `zoo.with_uint8_input` does, for the ONNX route."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.scale = torch.nn.Buffer(torch.from_numpy(1 / (255 * STD)))
        self.shift = torch.nn.Buffer(torch.from_numpy(-MEAN / STD))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model((pixels.half() * self.scale + self.shift).permute(0, 3, 1, 2))


def from_the_host() -> Measurement:
    reference = subjects.reference("resnet50")
    pixels = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), np.uint8)
    locked, spec = td.pinned(pixels.shape, "uint8"), td.Input("image", pixels.shape, "uint8")
    locked[:] = pixels
    model = zoo.with_uint8_input(zoo.load("resnet50", reference), MEAN, STD)
    ours, served = td.build(model, spec, precision="fp16", check=False), Served("", FromPixels(reference), torch.half)
    onnx = td.from_onnx(peers.exported(served, [pixels], [spec], None)).build(check=False)
    with mock.patch.object(backend, "starts_kernels_early", return_value=False):  # as on TensorRT's own runtime
        subjects.error(ours(pixels), [onnx(pixels)])
        list(onnx.map([locked] * 300))
    list(ours.map([locked] * 300))

    def one_by_one(engine: td.Engine, x: np.ndarray) -> Timer:
        return wall_timer(lambda runs: [engine(x) for _ in range(runs)])

    def streamed(engine: td.Engine, x: np.ndarray) -> Timer:
        return wall_timer(lambda runs: list(engine.map([x] * runs)))

    yield
    table: list[Any] = [("ResNet-50 on uint8, batch 32, host to host", "trtdsl", "ONNX route", "Ratio")]
    for memory, x in ("Pinned", locked), ("Pageable", pixels):
        for how, timer in ("one call at a time", one_by_one), ("`engine.map`", streamed):
            first, second = race([timer(ours, x), timer(onnx, x)], 0.4)
            table.append((f"{memory}, {how}", first, second, times(second / first)))
    return table


class Hardswish(td.CustomNode):
    elementwise = "y = x * fminf(fmaxf(x + 3, 0), 6) / 6;"

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.hardswish(x)


def _with_and_without_a_node(shape: tuple[int, ...]) -> list[Timer]:
    first, second = (td.Conv(64, 64, 3, padding=1).init_random(seed) for seed in (0, 1))
    chain = td.nn.Sequential(*(Hardswish() for _ in range(20)))
    models = [
        (lambda x, node=node: second(node(y := first(x))) + y, "float32") for node in (td.nn.Identity(), chain[0])
    ]
    return [
        td.build(model, td.Input("x", shape, dtype), precision="fp16", check=False).replayer()
        for model, dtype in [*models, (chain, "float16"), (chain[:10], "float16")]
    ]


def split_cost() -> Measurement:
    """conv → node → conv with a skip, against the same network with the node left out."""
    timers = {shape: _with_and_without_a_node(shape) for shape in [(1, 64, 14, 14), (1, 64, 56, 56), (32, 64, 56, 56)]}
    yield
    table: list[Any] = [("Input", "No node, µs", "With the node", "Its kernel alone", "The split")]
    for shape, four in timers.items():
        whole, split, twenty, ten = (1000 * ms for ms in race(four, 0.1))
        kernel = (twenty - ten) / 10
        table.append((str(shape), *(f"{us:.1f}" for us in (whole, split, kernel, split - whole - kernel))))
    return table


def jobs(args: argparse.Namespace) -> list[Job]:
    return [
        Job(call_overhead, ("resnet50", 1)),
        Job(call_overhead, ("yolov8n", 32)),
        Job(from_the_host),
        Job(split_cost),
    ]
