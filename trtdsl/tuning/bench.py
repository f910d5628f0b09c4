"""Timing a site in a small network of its own."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import builder, cuda, passes
from ..backend import layers
from ..builder import BuildOptions
from ..core import dtypes
from ..core.signature import Input
from ..errors import BuildError, EngineError, ShapeError, UnsupportedError
from ..graph import Graph, Scope, Tensor, Trace, View
from ..passes.rewrites import Choice
from ..runtime import Engine, timing
from ..runtime.contexts import Role
from ..runtime.executor import Executor
from ..runtime.layout import Buffer
from ..runtime.recordings import Key

MARGIN = 0.99  # a change has to win by more than the noise
NOT_ALONE = BuildError, EngineError, ShapeError, UnsupportedError  # what a network that can't be built or run raises
_MOST_REPEATS, _ROUNDS = 8, 5
_BURST = 0.25  # milliseconds. Short measurements are seldom cut by other programs, and the least of them counts.
_SAMPLE = 2**17  # numbers that are compared at each end of a result


def small_network(
    inputs: Sequence[Input], names: list[str], emit: Callable[[list[Tensor]], Sequence[Tensor]], rewrites: Choice
) -> Trace:
    """`names` are its outputs'."""
    graph = Graph(Scope("site"))
    results = emit([graph.add_input(spec) for spec in inputs])
    for name, result in zip(names, results):
        result.raw.name = name
        graph.raw.mark_output(result.raw)
    passes.run(trace := Trace(graph, ["list", [], names], "fp16"), rewrites)
    layers.set_formats(graph.raw)
    return trace


def simulated(trace: Trace) -> list[np.ndarray]:
    """What `Bench.results` should give, by the simulator."""
    from ..simulator import Simulator

    feeds, outputs, found = {}, layers.outputs(trace.graph.raw), []
    for spec, x in zip(trace.graph.inputs, timing.sample_inputs(trace.graph.inputs)):
        is_last = spec.name.endswith(layers.CHANNELS_LAST)
        feeds[spec.name] = x.reshape(len(x), *x.shape[2:], -1).transpose(0, 3, 1, 2) if is_last else x
    for raw, y in zip(outputs, Simulator(View(trace.graph), outputs).run(feeds)):
        rows = (y.movedim(1, -1) if raw.name.endswith(layers.CHANNELS_LAST) else y).float().flatten(0, -2).numpy()
        count = -(-_SAMPLE // rows.shape[1])
        found.append(np.stack([rows[:count], rows[-count:]]))
    return found


class Bench:
    """A small network's engine with made-up inputs in place. Every method needs the device's context to be current."""

    def __init__(self, trace: Trace, options: BuildOptions) -> None:
        self.trace = trace
        plain = dataclasses.replace(options, profiles=(), cache=False, progress=False, refittable=False, kernels=False)
        self._executor = executor = Executor(builder.build(trace, plain).serialized, cuda.device(options.device), 1)
        (piece,) = executor.stage(timing.sample_inputs(trace.graph.inputs)).pieces
        self.stream, self.layout = executor.stream, piece.layout
        self.enqueue = executor.runner.bind(Key(self.layout, 0), Role.RECORDING).enqueue

    def address(self, buffer: Buffer) -> int:
        return self._executor.runner.lanes[0].base + buffer.offset

    def microseconds(self, enqueue: Callable[[int], None]) -> float:
        """Several runs make one graph, since a graph's own launch takes as long as a small kernel."""

        once = min(cuda.milliseconds(enqueue, self.stream, 1) for _ in range(3))
        repeats = _MOST_REPEATS if once < _BURST / 4 else math.ceil(_BURST / once)

        def repeatedly() -> None:
            for _ in range(repeats):
                enqueue(self.stream)

        graph = cuda.capture(self.stream, repeatedly)

        def launch(stream: int) -> None:
            cuda.check(cuda.driver().cuGraphLaunch(graph.raw, stream))

        return min(cuda.milliseconds(launch, self.stream, 1) for _ in range(_ROUNDS)) * 1000 / repeats

    def results(self, enqueue: Callable[[int], None]) -> list[np.ndarray]:
        """The first and the last rows of each output, in float32. What isn't written is NaN."""
        cu, found = cuda.driver(), []
        for buffer in self.layout.outputs:
            cuda.check(cu.cuMemsetD8Async(self.address(buffer), 0xFF, buffer.size, self.stream))
        enqueue(self.stream)
        for spec, buffer in zip(self._executor.serialized.outputs, self.layout.outputs):
            width = buffer.shape[1 if spec.name.endswith(layers.CHANNELS_LAST) else -1] if buffer.shape else 1
            rows = min(-(-_SAMPLE // width), buffer.size // buffer.dtype.itemsize // width)
            found.append(ends := np.empty((2, rows, width), buffer.dtype))
            for end, offset in zip(ends, (0, buffer.size - ends[0].nbytes)):
                cuda.check(cu.cuMemcpyAsync(end.ctypes.data, self.address(buffer) + offset, end.nbytes, self.stream))
        cuda.check(cu.cuStreamSynchronize(self.stream))
        return [ends.astype(np.float32) for ends in found]

    def agree(self, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
        """Whether they differ by no more than rounding, on the whole and in each number."""
        types = {buffer.dtype for buffer in (*self.layout.inputs, *self.layout.outputs)}
        bound = 0.03 if dtypes.bfloat16 in types else 0.006
        pairs = [(np.abs(a - b), np.abs(b) + 1e-4) for a, b in zip(found, expected)]
        return all(gap.mean() <= bound * size.mean() and gap.max() <= 3 * bound * size.max() for gap, size in pairs)


def fastest(plain: Engine, rivals: Sequence[Engine]) -> int | None:
    """The index of the rival that beats the others and the plain engine, at the Dims' `opt` sizes."""
    timers = [engine.replayer() for engine in (plain, *rivals)]
    runs = math.ceil(4 * _BURST / min(timer(1) for timer in timers))
    own, *times = map(min, zip(*([timer(runs) for timer in timers] for _ in range(2 * _ROUNDS))))
    return times.index(min(times)) if times and min(times) < own * MARGIN else None
