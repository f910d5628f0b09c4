"""Timing an engine as a whole and by layer."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import cuda
from ..backend import trt
from ..core import dtypes
from ..core.signature import Input, corner, dims_of
from .executor import Executor
from .runner import Runner

Timer = Callable[[int], float]  # runs something so many times, and returns the milliseconds for each


def sample_inputs(inputs: Sequence[Input]) -> list[np.ndarray]:
    """Non-zero inputs at the Dims' `opt` sizes. Integers other than bytes are 1, which suits ids and masks."""
    generator, sizes = np.random.default_rng(0), corner(dims_of(inputs), "opt")
    arrays = []
    for spec in inputs:
        values = generator.standard_normal(spec.at(sizes)) if dtypes.is_float(spec.dtype) else np.ones(spec.at(sizes))
        arrays.append(
            np.asarray(generator.integers(1, 256, values.shape) if spec.dtype == dtypes.uint8 else values, spec.dtype)
        )
    return arrays


def timer(executor: Executor, enqueue: Callable[[int], None]) -> Timer:
    cu, stream = cuda.driver(), executor.stream

    def time(runs: int) -> float:
        with executor.lock, executor.device:
            start, end = cuda.new_event(timing=True), cuda.new_event(timing=True)
            enqueue(stream)  # so that the GPU is busy when the clock starts
            cuda.check(cu.cuEventRecord(start.raw, stream))
            for _ in range(runs):
                enqueue(stream)
            cuda.check(cu.cuEventRecord(end.raw, stream))
            cuda.check(cu.cuEventSynchronize(end.raw))
            return float(cuda.check(cu.cuEventElapsedTime(start.raw, end.raw))) / runs

    return time


def race(timers: Sequence[Timer], seconds: float = 0.25, rounds: int = 5) -> list[float]:
    """The median time of each. They take turns, so that a drifting clock speed favours none."""
    counts = [min(max(round(seconds * 1000 / rounds / max(time(3), 1e-3)), 1), 2000) for time in timers]
    results = [[time(count) for time, count in zip(timers, counts)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results)]


class LayerTime(NamedTuple):
    milliseconds: float
    modules: tuple[str, ...]  # the paths of the modules that were fused into it, as far as TensorRT tells
    layer: str


@dataclass(frozen=True)
class Profile:
    """Time per fused layer, in the order of running. Each is timed alone, so the sum exceeds a graph replay."""

    layers: list[LayerTime]

    def __repr__(self) -> str:
        total = sum(row.milliseconds for row in self.layers) or 1
        lines = [
            f"{row.milliseconds:8.4f} {row.milliseconds / total:6.1%}  {', '.join(row.modules) or row.layer}"
            for row in self.layers
        ]
        return "\n".join([f"{'ms':>8} {'share':>6}  modules", *lines, f"{total:8.4f} in all"])


def profile(executor: Executor, runner: Runner, runs: int) -> Profile:
    times: dict[str, list[float]] = defaultdict(list)

    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            times[layer_name].append(ms)

    serialized, rows = executor.serialized, []
    for stage, enqueue, context in zip(serialized.stages, runner.stages, _contexts(serialized.stages, runner)):
        if context is None:
            name = stage.outputs[0].rpartition(":")[0]
            rows.append(LayerTime(timer(executor, enqueue)(runs), (name.rpartition("/")[0],), name))
            continue
        context.profiler, context.enqueue_emits_profile = Profiler(), True
        timer(executor, enqueue)(runs)
        details = _details(context)
        for name, values in times.items():
            rows.append(
                LayerTime(statistics.median(values), _modules(details.get(name, name), serialized.modules), name)
            )
        times.clear()
    return Profile(rows)


def _contexts(stages: Any, runner: Runner) -> list[Any]:
    contexts = iter(runner.contexts)
    return [None if stage.plan is None else next(contexts) for stage in stages]


def _details(context: Any) -> dict[str, str]:
    """What the inspector knows of each fused layer, which includes the names of the layers that went into it."""
    import json

    inspector = context.engine.create_engine_inspector()
    inspector.execution_context = context
    found = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    return {layer["Name"]: f"{layer['Name']} {layer.get('Metadata', '')}" for layer in found if isinstance(layer, dict)}


def _modules(text: str, paths: dict[str, str]) -> tuple[str, ...]:
    """Myelin replaces punctuation in the names that it keeps."""
    plain = re.sub(r"\W", "_", text)
    found = (path for name, path in paths.items() if re.search(re.sub(r"\W", "_", name) + r"(?!\d)", plain))
    return tuple(dict.fromkeys(filter(None, found)))
