"""Running a stream of host batches, with each one's copies overlapping its neighbour's compute."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import cuda
from ..core.dtypes import DType
from ..core.signature import host_inputs, split_batch
from ..cuda import memory
from .arrays import Address
from .executor import Executor


class _Slot:
    """The memory of one batch in flight. It grows to the largest."""

    def __init__(self, device: cuda.Device) -> None:
        self._device, self.done = device, cuda.new_event()
        self._inputs: dict[int, tuple[int, memory.Block]] = {}
        self._outputs: dict[int, np.ndarray] = {}
        self.results: list[np.ndarray] = []

    def input(self, index: int, size: int) -> Address:
        if index not in self._inputs or self._inputs[index][0] < size:
            self._inputs[index] = size, memory.Block(self._device, size)
        return Address(self._inputs[index][1].pointer, is_bindable=True)

    def output(self, index: int, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        if index not in self._outputs or self._outputs[index].size < math.prod(shape):
            self._outputs[index] = memory.pinned([math.prod(shape)], dtype, self._device.index)
        return self._outputs[index][: math.prod(shape)].reshape(shape)

    def wait(self) -> list[np.ndarray]:
        cuda.check(cuda.driver().cuEventSynchronize(self.done.raw))
        return [array.copy() for array in self.results]


def overlapped(executor: Executor, batches: Iterable[Any]) -> Iterator[list[np.ndarray]]:
    cu, device, serialized = cuda.driver(), executor.device, executor.serialized
    with device:
        uploads, slots = cuda.new_stream(), (_Slot(device), _Slot(device))

    def start(batch: Any, slot: _Slot) -> _Slot:
        arrays = [np.require(a, requirements=["C"]) for a in host_inputs(serialized.inputs or [], *split_batch(batch))]
        with executor.lock, device:
            route = executor.route(tuple(array.shape for array in arrays))
            inputs = [slot.input(index, array.nbytes) for index, array in enumerate(arrays)]
            described = enumerate(zip(route.output_shapes, serialized.outputs))
            slot.results = [slot.output(index, shape, spec.dtype) for index, (shape, spec) in described]
            for address, array in zip(inputs, arrays):
                cuda.check(cu.cuMemcpyAsync(address.pointer, array.ctypes.data, array.nbytes, uploads.raw))
            cuda.check(cu.cuStreamSynchronize(uploads.raw))  # from here on, the caller may refill the batch
            executor.enqueue(route, inputs, [Address(array.ctypes.data) for array in slot.results], executor.stream)
            cuda.check(cu.cuEventRecord(slot.done.raw, executor.stream))
        return slot

    pending: _Slot | None = None
    try:
        for batch, slot in zip(batches, itertools.cycle(slots)):
            earlier, pending = pending, start(batch, slot)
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
