"""Running a stream of host batches, with each one's copies overlapping its neighbour's compute."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import cuda
from ..core.signature import host_inputs, split_batch
from ..cuda import memory
from .executor import Executor


class _Lane:
    """The buffers of one batch in flight."""

    def __init__(self, executor: Executor, runner: Any) -> None:
        device = executor.device
        self.shapes = tuple(buffer.shape for buffer in runner.inputs)
        self.inputs = [memory.Block(device, buffer.size) for buffer in runner.inputs]
        self.outputs = [memory.pinned(buffer.shape, buffer.dtype, device.index) for buffer in runner.outputs]
        self.done = cuda.new_event()

    def wait(self) -> list[np.ndarray]:
        cuda.check(cuda.driver().cuEventSynchronize(self.done.raw))
        return [array.copy() for array in self.outputs]


def overlapped(executor: Executor, batches: Iterable[Any]) -> Iterator[list[np.ndarray]]:
    cu, device = cuda.driver(), executor.device
    with device:
        uploads = cuda.new_stream()
    lanes: dict[int, _Lane] = {}

    def start(batch: Any, turn: int) -> _Lane:
        arrays = [
            np.require(a, requirements=["C"])
            for a in host_inputs(executor.serialized.inputs or [], *split_batch(batch))
        ]
        shapes = tuple(array.shape for array in arrays)
        with executor.lock, device:
            runner = executor.runner(shapes)
            if turn not in lanes or lanes[turn].shapes != shapes:
                lanes[turn] = _Lane(executor, runner)
            lane = lanes[turn]
            for block, array in zip(lane.inputs, arrays):
                cuda.check(cu.cuMemcpyAsync(block.pointer, array.ctypes.data, array.nbytes, uploads.raw))
            cuda.check(cu.cuStreamSynchronize(uploads.raw))  # from here on, the caller may refill the batch
            outputs = [array.ctypes.data for array in lane.outputs]
            executor.enqueue(runner, [block.pointer for block in lane.inputs], outputs, executor.stream)
            cuda.check(cu.cuEventRecord(lane.done.raw, executor.stream))
        return lane

    pending: _Lane | None = None
    try:
        for batch, turn in zip(batches, itertools.cycle((0, 1))):
            earlier, pending = pending, start(batch, turn)
            if earlier:
                yield earlier.wait()
    except Exception:
        if pending:  # a bad batch doesn't cost the result of the one before it
            yield pending.wait()
        raise
    else:
        if pending:
            yield pending.wait()
    finally:
        cu.cuStreamSynchronize(executor.stream)
