"""What lies around the engine: a call, host inputs, a split at a custom node, and memory over many calls."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import trtdsl as td
import zoo
from trtdsl.runtime import timing
from trtdsl.runtime.timing import race

from . import subjects
from .subjects import Served, torch_timer
from .tables import header, row

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def wall_timer(function: Callable[[int], Any]) -> timing.Timer:
    def measure(runs: int) -> float:
        start = time.perf_counter()
        function(runs)
        return (time.perf_counter() - start) * 1000 / runs

    return measure


def call_overhead(model: td.nn.Module) -> None:
    (array,) = subjects.inputs_for("resnet50", 1)
    engine, x = td.build(model, *subjects.declared([array]), precision="fp16"), torch.from_numpy(array).cuda()
    plain = engine.to(max_graphs=0)
    routes = {
        "A bare graph replay": engine.replayer(x),
        "The same, unordered": subjects.unordered(engine, x),
        "`engine(x)` on a CUDA tensor": torch_timer(lambda: engine(x)),
        "The same with `max_graphs=0`": torch_timer(lambda: plain(x)),
    }
    times = race(list(routes.values()), 0.5)
    header("ResNet-50, batch 1", "ms", "Against a replay")
    for label, ms in zip(routes, times):
        row(label, ms, f"{ms / times[0]:.2f}×")


def from_the_host(reference: torch.nn.Module, model: td.nn.Module) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3), np.uint8)
    locked, floats = td.pinned(pixels.shape, "uint8"), td.pinned((32, 3, 224, 224))
    locked[:], floats[:] = pixels, ((pixels / np.float32(255) - MEAN) / STD).transpose(0, 3, 1, 2)
    ours = td.build(zoo.with_uint8_input(model, MEAN, STD), td.Input("image", pixels.shape, "uint8"), precision="fp16")
    onnx = td.from_onnx(subjects.exported(Served("resnet50", reference, torch.float16), [floats])).build()
    np.testing.assert_allclose(ours(pixels), onnx(floats), atol=0.05)

    def one_by_one(engine: td.Engine, x: np.ndarray) -> timing.Timer:
        return wall_timer(lambda runs: [engine(x) for _ in range(runs)])

    def streamed(engine: td.Engine, x: np.ndarray) -> timing.Timer:
        return wall_timer(lambda runs: list(engine.map([x] * runs)))

    routes = {
        "ONNX route, pinned float32": one_by_one(onnx, floats),
        "trtdsl, pinned uint8": one_by_one(ours, locked),
        "trtdsl, pageable uint8": one_by_one(ours, pixels),
        "trtdsl, pinned uint8, `engine.map`": streamed(ours, locked),
        "trtdsl, pageable uint8, `engine.map`": streamed(ours, pixels),
        "ONNX route, pinned float32, `engine.map`": streamed(onnx, floats),
    }
    times = race(list(routes.values()), 1.0)
    header("ResNet-50, batch 32, host to host", "ms", "Ratio")
    for label, ms in zip(routes, times):
        row(label, ms, f"{times[0] / ms:.2f}×")


class Hardswish(td.CustomNode):
    elementwise = "y = x * fminf(fmaxf(x + 3, 0), 6) / 6;"

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.hardswish(x)


def split_cost() -> None:
    """conv → node → conv with a skip, against the same network with the node left out."""
    header("Input", "No node, µs", "With the node", "Its kernel alone", "The split")
    for shape in (1, 64, 14, 14), (1, 64, 56, 56), (32, 64, 56, 56):
        first, second = (td.Conv(64, 64, 3, padding=1).init_random(seed) for seed in (0, 1))

        def build(node: td.nn.Module) -> td.Engine:
            return td.build(lambda x: second(node(y := first(x))) + y, td.Input("x", shape), precision="fp16")  # noqa: B023

        chain = td.nn.Sequential(*(Hardswish() for _ in range(20)))
        kernels = [td.build(nodes, td.Input("x", shape, "float16"), precision="fp16") for nodes in (chain, chain[:10])]
        engines = [build(td.nn.Identity()), build(Hardswish()), *kernels]
        whole, split, twenty, ten = (1000 * ms for ms in race([engine.replayer() for engine in engines]))
        row(shape, *(f"{us:.1f}" for us in (whole, split, (twenty - ten) / 10, split - whole - (twenty - ten) / 10)))


def memory_over_calls() -> None:
    model = td.nn.Sequential(td.Conv(3, 8, 3), td.Relu()).init_random()
    engine = td.build(model, td.Input("x", (td.Dim("batch", max=2), 3, 8, 8)))
    inputs = [np.ones((1, 3, 8, 8), np.float32), torch.ones(2, 3, 8, 8, device="cuda")]
    header("After calls", "Host MiB", "Device MiB")
    for done, count in (1000, 1000), (101_000, 100_000):
        for index in range(count):
            engine(inputs[index % 2])
        free, total = torch.cuda.mem_get_info()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        row(f"{done:,}", f"{resident / 2**20:.1f}", f"{(total - free) / 2**20:.1f}")


def run(args: argparse.Namespace) -> None:
    reference = subjects.reference("resnet50")
    model = zoo.load("resnet50", reference)
    for part in (lambda: call_overhead(model), lambda: from_the_host(reference, model), split_cost, memory_over_calls):
        part()
        print()
