"""Where a kernel finds its operands: in channels-last buffers, which it reads in place through slices and joins."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..backend.layers import CHANNELS_LAST
from ..graph import Graph, Node, Tensor, View
from ..ops.padding import pad
from . import indexing
from .constants import constant_of
from .indexing import Index, Lost, Shape
from .shapes import Shapes

CHUNK = 8  # channels in 16 bytes
_MOST_RUNS = 64


def padded(channels: int) -> int:
    return -(-channels // CHUNK) * CHUNK


@dataclass(eq=False)
class Buffer:
    """A tensor with its axes in this order. Its channels lie at `positions` within a row of `width` numbers."""

    raw: Any
    shape: Shape
    order: tuple[int, ...]
    positions: np.ndarray
    width: int
    twins: list[Any] = field(default_factory=list)  # other ITensors that are computed alike
    values: np.ndarray | None = None  # a constant's, which the kernel then holds itself
    meets_a_product: bool = False  # RTX's matrix products misread a channels-last tensor that they take in place

    @classmethod
    def dense(cls, raw: Any, shape: Shape, order: Sequence[int]) -> "Buffer":
        return cls(raw, shape, tuple(order), np.arange(shape[order[-1]]), padded(shape[order[-1]]))

    @classmethod
    def as_it_is(cls, raw: Any, shape: Shape) -> "Buffer":
        """For a kernel that reads single numbers."""
        return cls(raw, shape, tuple(range(len(shape))), np.arange(shape[-1]), shape[-1])

    @property
    def stored(self) -> Shape:
        return (*(self.shape[axis] for axis in self.order[:-1]), self.width)

    @property
    def is_channels_last(self) -> bool:
        """Whether TensorRT takes and gives the tensor itself in this form, with no layers to arrange it."""
        is_dense = self.width == len(self.positions) and is_in_order(self.positions)
        return self.order == (0, 2, 3, 1) and is_dense and not self.meets_a_product

    @property
    def declared(self) -> Shape:
        """The shape that TensorRT knows it by."""
        return self.shape if self.is_channels_last else self.stored

    @property
    def suffix(self) -> str:
        return CHANNELS_LAST * self.is_channels_last

    @property
    def strides(self) -> list[int]:
        """Of the tensor's own axes."""
        return [math.prod(self.stored[self.order.index(axis) + 1 :]) for axis in range(len(self.shape))]

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored) * int(self.raw.dtype.itemsize)

    def store(self, x: Tensor) -> Tensor:
        """The layers that put the tensor in this form."""
        if self.is_channels_last:
            return x.network.emit("identity", x.raw) if x.raw.is_network_input else x
        x = x.permute(self.order) if self.order != tuple(range(x.ndim)) else x
        if is_in_order(self.positions):
            return pad(x, (0, self.width - len(self.positions))) if self.width > len(self.positions) else x
        sources = np.zeros(self.width, np.int32)
        sources[self.positions] = range(len(self.positions))
        return _gathered(x.network, x, sources)

    def restore(self, x: Tensor) -> Tensor:
        """The layers that give the tensor back. There is always one, since an input can't be an output."""
        if self.is_channels_last:
            return x.network.emit("identity", x.raw)
        if not is_in_order(self.positions):
            x = _gathered(x.network, x, self.positions)
        elif self.width > len(self.positions):
            x = x[..., : len(self.positions)]
        return x.network.emit("shuffle", x.raw, first_transpose=tuple(np.argsort(self.order).tolist()))


def _gathered(graph: Graph, x: Tensor, channels: np.ndarray) -> Tensor:
    return graph.emit("gather", x.raw, graph.constant(channels.astype(np.int32)).raw, x.ndim - 1)


def is_in_order(positions: np.ndarray) -> bool:
    return bool((positions == np.arange(len(positions))).all())


class Run(NamedTuple):
    """Chunks that lie side by side, from the offset `start + samples[n] + rows[p]` on."""

    buffer: Buffer
    samples: np.ndarray
    rows: np.ndarray
    start: int
    chunks: int


@dataclass(frozen=True, eq=False)
class Operand:
    """A matrix whose columns are the runs' chunks, one after another. The tensor's channels are at `positions`."""

    runs: list[Run]
    positions: np.ndarray

    @property
    def width(self) -> int:
        return sum(run.chunks for run in self.runs) * CHUNK

    @property
    def buffers(self) -> list[Buffer]:
        return [run.buffer for run in self.runs]

    def beside(self, other: "Operand") -> "Operand":
        return Operand(self.runs + other.runs, np.concatenate([self.positions, other.positions + self.width]))


class _Part(NamedTuple):
    buffer: Buffer
    samples: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray  # of each of these channels
    channels: np.ndarray


class Reader:
    """`own` has the kernels' results. Any other tensor gets a buffer, which TensorRT fills, when it is first read."""

    def __init__(self, view: View, shapes: Shapes) -> None:
        self._view, self._shapes, self._data = view, shapes, view.data_nodes()
        self.own: dict[Any, Buffer] = {}
        self._foreign: dict[tuple[Any, tuple[int, ...]], Buffer] = {}

    def is_data(self, raw: Any) -> bool:
        """Whether it depends on the inputs' values."""
        return raw.is_network_input or self._view.makers[raw] in self._data

    def in_place(self, raw: Any, order: Sequence[int], like: Shape | None = None) -> Operand | None:
        """A tensor with its axes in this order, broadcast to the shape `like`, if it can be read where it lies."""
        try:
            return self._read(raw, order, like or self._shapes[raw], None)
        except Lost:
            return None

    def operand(
        self, raw: Any, order: Sequence[int], like: Shape | None = None, at: np.ndarray | None = None
    ) -> Operand:
        """The same, from a copy if need be. `at` demands these positions. Raises Lost if not even a copy will do."""
        found = self.in_place(raw, order, like)
        if found and (at is None or np.array_equal(found.positions, at)):
            return found
        if not (at is None or is_in_order(at)):
            raise Lost
        like = like or self._shapes[raw]
        return self._read(raw, order, like, self._buffer(raw, tuple(order), like[order[-1]]))

    def _read(self, raw: Any, order: Sequence[int], like: Shape, buffer: Buffer | None) -> Operand:
        index = indexing.broadcast(indexing.everything(like, order), buffer.shape if buffer else self._shapes[raw])
        channels, sizes = np.arange(like[order[-1]]), (like[order[0]], math.prod(like[axis] for axis in order[1:-1]))
        parts = [_located(buffer, index, channels)] if buffer else self._parts(raw, index, channels)
        parts = [
            part._replace(samples=np.broadcast_to(part.samples, sizes[0]), rows=np.broadcast_to(part.rows, sizes[1]))
            for part in parts
        ]
        if self._shapes.is_dynamic and not all(map(_keeps_to_its_sample, parts)):
            raise Lost
        return _joined(parts, len(channels))

    def _buffer(self, raw: Any, order: tuple[int, ...], channels: int = 1) -> Buffer:
        """A constant with one channel is repeated to so many."""
        if (values := constant_of(self._view, raw)) is not None:
            values = values.repeat(channels if values.shape[order[-1]] == 1 else 1, order[-1])
            buffer = Buffer.dense(raw, values.shape, order)
            spare = [(0, 0)] * (len(order) - 1) + [(0, buffer.width - len(buffer.positions))]
            return dataclasses.replace(buffer, values=np.pad(values.transpose(order), spare))
        if not self.is_data(raw) or not self._shapes.has_batch_at(raw, order[0]):
            raise Lost
        return self._foreign.setdefault((raw, order), Buffer.dense(raw, self._shapes[raw], order))

    def _parts(self, raw: Any, index: Index, channels: np.ndarray) -> list[_Part]:
        while raw not in self.own and (node := self._view.makers.get(raw)) and node.reads:
            if not all(each in self._shapes for each in node.reads):
                break
            if node.kind == "CONCATENATION":
                return self._of_a_join(node, index, channels)
            earlier = indexing.step_back(node, index, self._shapes[raw], self._shapes[node.inputs[0]])
            if earlier is None:
                break
            raw, index = node.inputs[0], earlier
        if raw in self.own:
            return [_located(self.own[raw], index, channels)]
        moving = [axis for axis, each in enumerate(index) if each.shape[2] > 1 and (each[..., 0] != each[..., 1]).any()]
        if not moving or not moving[-1]:
            raise Lost
        order = (*(axis for axis in range(len(index)) if axis != moving[-1]), moving[-1])
        return [_located(self._buffer(raw, order), index, channels)]

    def _of_a_join(self, node: Node, index: Index, channels: np.ndarray) -> list[_Part]:
        axis = node.layer.axis
        starts = np.cumsum([0, *(self._shapes[raw][axis] for raw in node.inputs)])
        which = np.searchsorted(starts, index[axis], "right") - 1
        if which.shape[0] > 1 or min(which.shape[1:]) > 1:
            raise Lost
        by_rows, parts = which.shape[1] > 1, []
        for number in np.unique(which):
            chosen = np.flatnonzero(which == number) if which.size > 1 else slice(None)
            own = [
                (each[:, chosen] if by_rows else each[..., chosen]) if each.shape[2 - by_rows] > 1 else each
                for each in index
            ]
            own[axis] = own[axis] - starts[number]
            found = self._parts(node.inputs[number], own, channels if by_rows else channels[chosen])
            parts += [(part, chosen) for part in found]
        return [_stacked(parts, which.size)] if by_rows else [part for part, _ in parts]


def _located(buffer: Buffer, index: Index, channels: np.ndarray) -> _Part:
    terms = [each * stride for each, stride in zip(index, buffer.strides)]
    terms[buffer.order[-1]] = buffer.positions[index[buffer.order[-1]]]
    samples, rows, offsets = indexing.separated(terms)
    if (samples % CHUNK).any() or (rows % CHUNK).any():
        raise Lost
    return _Part(buffer, samples, rows, np.broadcast_to(offsets, len(channels)), channels)


def _stacked(parts: Sequence[tuple[_Part, Any]], count: int) -> _Part:
    """Parts that are different rows of the same columns, as after a roll."""
    first, rows = parts[0][0], np.zeros(count, np.int64)
    for part, chosen in parts:
        alike = np.array_equal(part.channels, first.channels) and np.array_equal(part.samples, first.samples)
        if part.buffer is not first.buffer or not alike or len(shifts := set(part.offsets - first.offsets)) > 1:
            raise Lost
        rows[chosen] = part.rows + shifts.pop()
    if (rows % CHUNK).any():
        raise Lost
    return first._replace(rows=rows - rows[0], offsets=first.offsets + rows[0])


def _keeps_to_its_sample(part: _Part) -> bool:
    """Whether the offsets at this batch size hold for every other."""
    if part.buffer.values is not None:
        return not part.samples.any()
    step = math.prod(part.buffer.stored) // len(part.samples)
    return (part.samples == step * np.arange(len(part.samples))).all() and part.rows.max() + part.offsets.max() < step


def _joined(parts: Sequence[_Part], count: int) -> Operand:
    """Chunks come in the order of the channels where that makes the operand dense, and else in that of memory."""
    runs: list[Run] = []
    positions, width = np.zeros(count, np.int64), 0
    for part in sorted(parts, key=lambda part: part.channels[0]):
        chunks, slots = np.unique(part.offsets // CHUNK, return_inverse=True)
        whole = part.offsets[::CHUNK] // CHUNK
        if np.array_equal((whole[:, None] * CHUNK + np.arange(CHUNK)).reshape(-1)[: len(slots)], part.offsets):
            chunks, slots = whole, np.arange(len(slots)) // CHUNK
        positions[part.channels] = width + slots * CHUNK + part.offsets % CHUNK
        width += len(chunks) * CHUNK
        for run in np.split(chunks, np.flatnonzero(np.diff(chunks) != 1) + 1):
            runs.append(Run(part.buffer, part.samples, part.rows, int(run[0]) * CHUNK, len(run)))
    if len(runs) > _MOST_RUNS or len(np.unique(positions)) < count or width > 2 * padded(count):
        raise Lost
    return Operand(runs, positions)


def like(buffer: Buffer, operand: Operand) -> Buffer:
    """The buffer with its channels where they are in the operand."""
    return dataclasses.replace(buffer, positions=operand.positions, width=operand.width)
