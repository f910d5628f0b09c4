"""`engine(x)` against the ONNX route and `torch.compile`, in fp16, for the zoo's families."""

import argparse
import contextlib
import math
import statistics
from typing import Any

import trtdsl as td
from trtdsl.runtime.timing import race

from . import peers, subjects
from .subjects import torch_timer
from .tables import Table, times
from .turns import Job, Measurement

_WITH_ATTENTION = ("vit", "detr", "all_minilm", "dinov2")  # which opset 23 exports as one operator
_SLOW_TO_PREPARE = (
    "realesrgan", "detr", "swin", "densenet", "yolo", "inception", "efficientnet", "vit", "convnext", "mobilenet_v3",
)  # fmt: skip


def model(name: str, batch: int) -> Measurement:
    reference, arrays = subjects.reference(name), subjects.inputs_for(name, batch)
    inputs, tensors = subjects.declared(arrays), subjects.on_device(arrays)
    network = td.trace(subjects.ours(name, reference), *inputs, precision="fp16")
    engines = {"plain": network.build(check=False), "kernels": network.build(check=False, kernels=True)}
    routes = {"onnx": peers.Stock(peers.onnx_plan(name, reference, arrays, inputs)).graph(*tensors)}
    if name.startswith(_WITH_ATTENTION):
        with contextlib.suppress(td.BuildError):
            routes["opset 23"] = peers.Stock(peers.onnx_plan(name, reference, arrays, inputs, 23)).graph(*tensors)
    routes["compile"] = peers.compiled(name, reference, tensors)
    expected = subjects.expected(name, reference, tensors)
    errors = {label: subjects.error(engine(*tensors), expected) for label, engine in engines.items()}
    for label, (replay, outputs) in routes.items():
        replay()
        errors[label] = subjects.error(outputs, expected, math.inf)  # the table marks a wrong peer
    del reference, network, expected
    yield
    calls = {label: subjects.settled(engine, *tensors) for label, engine in engines.items()}
    calls |= {label: replay for label, (replay, _) in routes.items()}
    milliseconds = race(list(map(torch_timer, calls.values())), 0.1)
    return {"name": name, "batch": batch, "ms": dict(zip(calls, milliseconds)), "errors": errors}


def jobs(args: argparse.Namespace) -> list[Job]:
    names = subjects.MORE if args.models == ["more"] else args.models or subjects.HEADLINE + subjects.OTHERS
    slow = {name: next((9 - i for i, s in enumerate(_SLOW_TO_PREPARE) if name.startswith(s)), 0) for name in names}
    return [Job(model, (name, batch), 1 + slow[name]) for batch in args.batches for name in names]


def report(results: list[dict[str, Any]]) -> list[Table]:
    tables, speedups = [], ("Kernels speedup", "Plain speedup")
    for batch in dict.fromkeys(result["batch"] for result in results):
        columns = "Kernels", "Plain", "ONNX route", *speedups, "`torch.compile`", *speedups
        table: Table = [(f"Batch {batch}", *columns)]
        ratios = []
        for result in (result for result in results if result["batch"] == batch):
            ms = result["ms"]
            onnx = min(ms["onnx"], ms.get("opset 23", ms["onnx"]))
            ratios.append([peer / ms[own] for peer in (onnx, ms["compile"]) for own in ("kernels", "plain")])
            cells = list(map(times, ratios[-1]))
            others = f"{onnx:.3f}{' *' * (onnx < ms['onnx'])}", *cells[:2], ms["compile"], *cells[2:]
            wrong = "".join(f" † {label}" for label, error in result["errors"].items() if error > subjects.TOLERANCE)
            table.append((f"`{result['name']}`{wrong}", ms["kernels"], ms["plain"], *others))
        means = [times(statistics.geometric_mean(column)) for column in zip(*ratios)]
        tables.append([*table, ("Geometric mean", "", "", "", *means[:2], "", *means[2:])])
    labels = list(dict.fromkeys(label for result in results for label in result["errors"]))
    worst = [f"{max(result['errors'].get(label, 0) for result in results):.0e}" for label in labels]
    return [*tables, [("Route", *labels), ("Largest error", *worst)]]
