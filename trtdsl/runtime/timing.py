"""Timing an engine as a whole and by layer."""

import functools
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import cuda
from ..backend import trt
from ..core import dtypes
from ..core.signature import Input, corner, dims_of
from ..plugins.program import Bound, Program
from .executor import Executor
from .plan import Context
from .recordings import Key

Timer = Callable[[int], float]  # runs something so many times, and returns the milliseconds for each
_PERIOD = 10007  # of made-up values: a prime, so that no two rows are alike


def sample_inputs(inputs: Sequence[Input], sizes: Mapping[str, int] | None = None) -> list[np.ndarray]:
    """Non-zero inputs at these sizes, or at `opt`. Integers other than bytes are 1, which suits ids and masks."""
    generator, sizes, arrays = np.random.default_rng(0), sizes or corner(dims_of(inputs), "opt"), []
    for spec in inputs:
        values: np.ndarray = generator.standard_normal(_PERIOD) if dtypes.is_float(spec.dtype) else np.ones(_PERIOD)
        values = generator.integers(1, 256, _PERIOD) if spec.dtype == dtypes.uint8 else values
        arrays.append(np.resize(values.astype(spec.dtype), spec.at(sizes)))
    return arrays


def replayer(executor: Executor, values: Sequence[Any]) -> Timer:
    def time(runs: int) -> float:
        with executor.lock:
            route = executor.stage(values)  # each time, since other calls use the same memory
            with executor.device:
                return cuda.milliseconds(functools.partial(executor.replay, route), executor.stream, runs)

    time(1)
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


def profile(executor: Executor, values: Sequence[Any], runs: int) -> Profile:
    """The executor must be one without graphs that nothing else uses."""
    times: dict[str, list[float]] = defaultdict(list)

    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            times[layer_name].append(ms)

    serialized, rows, (piece,) = executor.serialized, [], executor.stage(values).pieces
    with executor.device:
        binding = executor.runner.plain(Key(piece.layout, 0))
        for stage, bound in zip(serialized.stages, binding.stages):
            if isinstance(bound, Bound) and isinstance(program := serialized.kernels[stage.kernel or 0], Program):
                for step, launch in zip(program.steps, bound.launches):
                    ms = cuda.milliseconds(launch, executor.stream, runs)
                    rows.append(LayerTime(ms, (step.path,), f"trtdsl's {step.name}"))
                continue
            if isinstance(bound, Context):
                bound.raw.profiler, bound.raw.enqueue_emits_profile = Profiler(), True
            ms = cuda.milliseconds(functools.partial(binding.enqueue_stage, bound), executor.stream, runs)
            if not isinstance(bound, Context):
                name = stage.outputs[0].rpartition(":")[0]
                rows.append(LayerTime(ms, (name.rpartition("/")[0],), name))
                continue
            details = _details(bound.raw)
            for name, found in times.items():
                rows.append(
                    LayerTime(statistics.median(found), _modules(details.get(name, name), serialized.modules), name)
                )
            times.clear()
    return Profile(rows)


def _details(context: Any) -> dict[str, str]:
    """What the inspector knows of each fused layer, which includes the names of the layers that went into it."""
    inspector = context.engine.create_engine_inspector()
    inspector.execution_context = context
    found = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    return {layer["Name"]: f"{layer['Name']} {layer.get('Metadata', '')}" for layer in found if isinstance(layer, dict)}


def _modules(text: str, paths: dict[str, str]) -> tuple[str, ...]:
    """Myelin replaces punctuation in the names that it keeps."""
    plain = re.sub(r"\W", "_", text)
    found = (path for name, path in paths.items() if re.search(re.sub(r"\W", "_", name) + r"(?!\d)", plain))
    return tuple(dict.fromkeys(filter(None, found)))
