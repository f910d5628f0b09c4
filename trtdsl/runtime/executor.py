"""`Executor`: an engine on its GPU. It keeps a runner for each recent shape, and orders the calls that share them."""

import dataclasses
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from .. import cuda
from ..cuda import memory
from ..plugins import requirements
from . import arrays
from .plan import Plan, described
from .runner import Runner
from .serialized import SerializedEngine


def _release(device: cuda.Device, finished: cuda.Handle, runners: OrderedDict[Any, Runner], count: int) -> None:
    with device:
        cuda.driver().cuEventSynchronize(finished.raw)
        while len(runners) > count:
            runners.popitem(last=False)


class Executor:
    def __init__(
        self,
        serialized: SerializedEngine,
        device: cuda.Device,
        max_graphs: int,
        allocate: memory.Allocator = memory.Block,
    ) -> None:
        self.device, self.max_graphs, self._allocate = device, max_graphs, allocate
        serialized = dataclasses.replace(
            serialized, kernels=requirements.satisfy(serialized.kernels, serialized.plugins, False)
        )
        with device:
            self.plans = [Plan(content, device, serialized) for content in serialized.plans]
            self._stream, self._finished = cuda.new_stream(), cuda.new_event()
        self.serialized = described(serialized, self.plans[0]) if serialized.inputs is None else serialized
        self.stream = int(self._stream.raw)
        self.lock = threading.RLock()
        self.runners: OrderedDict[Any, Runner] = OrderedDict()
        self._last_stream: int | None = None
        # In a reference cycle, the event would be destroyed before a __del__ could wait for it.
        weakref.finalize(self, _release, device, self._finished, self.runners, 0).atexit = False

    def keep(self, count: int) -> None:
        """Frees the least recently used runners beyond `count`, once the GPU is done with them."""
        with self.lock:
            _release(self.device, self._finished, self.runners, count)

    def runner(self, shapes: tuple[tuple[int, ...], ...]) -> Runner:
        """Needs the lock."""
        runner = self.runners.get(shapes)
        if runner is None:
            with self.device:
                plain = [tuple(shape) for shape in shapes]
                runner = Runner(self.serialized, self.plans, self.device, plain, self.stream, self._allocate)
            self.keep(max(self.max_graphs - 1, 0))
            self.runners[shapes] = runner
        self.runners.move_to_end(shapes)
        return runner

    def enqueue(self, runner: Runner, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        """Copies from the input addresses, runs, and copies to the output addresses. Needs the lock and the context."""
        cu, check = cuda.driver(), cuda.check
        captured = check(cu.cuStreamIsCapturing(stream))  # the caller is recording a graph of their own
        if stream != self._last_stream and not captured:
            check(cu.cuStreamWaitEvent(stream, self._finished.raw, 0))
        try:
            for buffer, pointer in zip(runner.inputs, inputs):
                if buffer.size:
                    check(cu.cuMemcpyAsync(buffer.pointer, pointer, buffer.size, stream))
            if runner.is_new:
                check(cu.cuStreamSynchronize(stream))
                runner.warm_up(capture=self.max_graphs > 0)
            runner.enqueue(stream) if captured else runner.run(stream)
            for buffer, pointer in zip(runner.outputs, outputs):
                if buffer.size:
                    check(cu.cuMemcpyAsync(pointer, buffer.pointer, buffer.size, stream))
        finally:
            if not captured:
                cu.cuEventRecord(self._finished.raw, stream)
                self._last_stream = stream

    def call(self, values: Sequence[Any]) -> list[Any]:
        """Results are of the first device input's kind, and ordered on its stream. With host inputs they are numpy."""
        cu, device = cuda.driver(), self.device
        sources = [arrays.source(spec, value, device) for spec, value in zip(self.serialized.inputs or (), values)]
        placed = [source for source in sources if source.stream is not None]
        library, stream = (placed[0].library, placed[0].stream or 0) if placed else ("host", self.stream)
        # Only torch and CuPy keep a freed input's memory from being reused too early, and only on their own stream.
        wait = library not in ("torch", "cupy") or any(s.library != library or s.stream != stream for s in sources)
        with self.lock:
            runner = self.runner(tuple(source.shape for source in sources))
            results = [arrays.result(library, buffer.shape, buffer.dtype, device) for buffer in runner.outputs]
            with device:
                for source in placed if wait else ():
                    cuda.check(cu.cuStreamSynchronize(source.stream))
                self.enqueue(
                    runner, [source.pointer for source in sources], [pointer for _, pointer in results], stream
                )
                if wait:
                    cuda.check(cu.cuStreamSynchronize(stream))
        return [array for array, _ in results]
