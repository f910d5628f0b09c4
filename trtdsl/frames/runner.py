"""`FrameRunner`: from frames on the host, through an engine, to its results on the host."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import cuda
from ..core.signature import Dim
from ..cuda import memory
from ..errors import ArgumentError
from ..runtime import Engine
from ..runtime.arrays import Address
from . import kernels
from .placement import Box, Placement

_ALIGNMENT = 256


class _Upload(NamedTuple):
    """What goes to the GPU for frames of one size."""

    rows: np.ndarray  # those that are read at all: from 1080 to 360 rows, that is every third
    tables: np.ndarray  # as bytes
    arguments: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def _upload(placement: Placement, width: int, height: int, statistics: bytes) -> _Upload:
    across, down = placement._taps(width, height)
    rows, lines = np.unique(down.indices, return_inverse=True)
    parts = *across, lines.astype(np.int32), down.weights
    tables = np.frombuffer(b"".join([*(part.tobytes() for part in parts), statistics]), np.uint8)
    (columns, x_taps), (count, y_taps) = across.indices.shape, down.indices.shape
    corner, is_linear = (max(0, int(at)) for at in placement.corner), int(placement.interpolation == "linear")
    return _Upload(rows, tables, (*corner, columns, count, x_taps, y_taps, is_linear, int(placement.fill)))


class _Buffer:
    """Memory on the GPU, or page-locked on the host, that grows as it has to."""

    def __init__(self, device: cuda.Device) -> None:
        self._device, self._size, self._host = device, -1, np.empty(0, np.uint8)

    def on_device(self, size: int) -> int:
        if size > self._size:
            self._size, self._block = size * 5 // 4, memory.Block(self._device, size * 5 // 4)
        return self._block.pointer

    def on_host(self, size: int) -> np.ndarray:
        if size > len(self._host):
            self._host = memory.pinned([size * 5 // 4], "uint8", self._device.index)
        return self._host[:size]


class FrameRunner:
    """Runs an engine whose one input is float (batch, channels, height, width), or uint8 with the channels last.

    `mean` and `std` normalise a float input, and are for pixels from 0 to 1. The output that `planes` names stays on
    the GPU, for `masks`. A runner serves one thread at a time.
    """

    def __init__(
        self, engine: Engine, mean: Sequence[float] = (0,), std: Sequence[float] = (1,), *, planes: str | None = None
    ) -> None:
        spec, *others = engine.inputs
        self._is_planar = spec.dtype != np.uint8
        channels = spec.shape[1 if self._is_planar else 3] if len(spec.shape) == 4 else None
        if others or not isinstance(channels, int) or "int" in spec.dtype.name.replace("uint8", ""):
            raise ArgumentError(f"a FrameRunner needs one input that is a batch of images, but got {engine.inputs}")
        if not {len(mean), len(std)} <= {1, channels}:
            raise ArgumentError(f"mean and std take 1 or {channels} numbers each, but got {mean} and {std}")
        if planes is not None and not any(out.name == planes and len(out.shape) == 4 for out in engine.outputs):
            raise ArgumentError(f"the engine has no output {planes!r} of four axes")
        self._engine, self._executor, self._spec, self._channels = engine, engine._executor(), spec, channels
        self._least = spec.shape[0].min if isinstance(spec.shape[0], Dim) else spec.shape[0]
        self._statistics = np.array([np.resize(mean, channels), np.resize(std, channels)], np.float32).tobytes()
        self._device = device = self._executor.device
        self._frames, self._input, self._results, self._planes, self._scratch = (_Buffer(device) for _ in range(5))
        self._planes_name, self._last = planes, list[tuple[Placement, int, int]]()
        with device:
            self._place = kernels.Function(kernels.PLACE, spec.dtype.name, device)
            for output in (output for output in engine.outputs if output.name == planes):
                self._planes_type = output.dtype
                self._mix = kernels.Function(kernels.MIX, output.dtype.name, device)
                self._threshold = kernels.Function(kernels.THRESHOLD, "float32", device)

    def __call__(self, frames: Sequence[np.ndarray], placements: Sequence[Placement]) -> Any:
        """The engine's results for uint8 (height, width, channels) frames, each of which may have its own size.

        A batch that is too small for the engine is filled up with the last frame. An engine with one channel takes
        the luma of RGB frames. A view such as `bgr[..., ::-1]` costs nothing.
        """
        self._check(frames, placements)
        cu, executor, (width, height) = cuda.driver(), self._executor, placements[0].size
        batch = max(len(frames), self._least)
        shape = (batch, self._channels, height, width) if self._is_planar else (batch, height, width, self._channels)
        with executor.lock, self._device:
            route, results, addresses = executor.route((shape,)), list[Any](), []
            sizes = [math.prod(s) * out.dtype.itemsize for s, out in zip(route.output_shapes, self._engine.outputs)]
            starts = _packed(sizes)
            landing = self._results.on_host(starts[-1])
            for output, own, start, size in zip(self._engine.outputs, route.output_shapes, starts, sizes):
                stays = output.name == self._planes_name
                results.append(None if stays else landing[start : start + size].view(output.dtype).reshape(own))
                addresses.append(Address(self._planes.on_device(size) if stays else landing.ctypes.data + start, stays))
                if stays:
                    self._planes_shape = own[1:]
            try:
                pointer = self._fill(frames, placements, batch)
                executor.enqueue(route, [Address(pointer, True)], addresses, executor.stream)
            finally:
                cuda.check(cu.cuStreamSynchronize(executor.stream))
        self._last = [(placement, frame.shape[1], frame.shape[0]) for frame, placement in zip(frames, placements)]
        return self._engine._assembled([None if result is None else result.copy() for result in results])

    def _check(self, frames: Sequence[np.ndarray], placements: Sequence[Placement]) -> None:
        if len(frames) != len(placements) or len({placement.size for placement in placements}) != 1:
            raise ArgumentError("give one or more frames, and for each a Placement; these must have one size")
        depths = (1, 3) if self._channels == 1 else (self._channels,)
        for frame in frames:
            is_array = isinstance(frame, np.ndarray)
            if not (
                is_array and frame.dtype == np.uint8 and frame.ndim == 3 and frame.size and frame.shape[2] in depths
            ):
                got = f"{frame.dtype} {frame.shape}" if is_array else f"a {type(frame).__name__}"
                raise ArgumentError(f"a frame is a uint8 array of (height, width, {depths[-1]}), but got {got}")

    def _fill(self, frames: Sequence[np.ndarray], placements: Sequence[Placement], batch: int) -> int:
        """Enqueues what makes the engine's input, and returns its address."""
        cu, stream, (width, height) = cuda.driver(), self._executor.stream, placements[0].size
        uploads = [_upload(p, f.shape[1], f.shape[0], self._statistics) for f, p in zip(frames, placements)]
        starts = _packed([n for f, u in zip(frames, uploads) for n in (len(u.tables), len(u.rows) * f[0].size)])
        staging, base = self._frames.on_host(starts[-1]), self._frames.on_device(starts[-1])
        each = width * height * self._channels * self._spec.dtype.itemsize
        pointer = self._input.on_device(batch * each)
        for row, (frame, upload) in enumerate(zip(frames, uploads)):
            tables, pixels, end = starts[2 * row : 2 * row + 3]
            is_reversed = frame.strides[2] < 0
            frame = frame[..., ::-1] if is_reversed else frame
            staging[tables : tables + len(upload.tables)] = upload.tables
            _gather(frame, upload.rows, staging[pixels:end])
            cuda.check(cu.cuMemcpyHtoDAsync(base + tables, staging.ctypes.data + tables, end - tables, stream))
            layout = int(width), int(height), self._channels, frame[0].size, frame.shape[2], int(is_reversed)
            addresses = base + tables, base + pixels, pointer + row * each
            self._place((kernels.blocks(width * height), 1), stream, *addresses, *layout, *upload.arguments)
        for row in range(len(frames), batch):
            cuda.check(cu.cuMemcpyDtoDAsync(pointer + row * each, pointer + (row - 1) * each, each, stream))
        return pointer

    def masks(self, row: int, coefficients: np.ndarray, boxes: Sequence[Box]) -> list[np.ndarray]:
        """`Placement.masks`, on the GPU, for one frame of the last call and its planes."""
        if self._planes_name is None or not 0 <= row < len(self._last):
            raise ArgumentError("masks needs a runner that was made with planes=, and a row of its last call")
        (placement, width, height), (count, rows, columns) = self._last[row], self._planes_shape
        corners = np.array(boxes, np.int64).reshape(-1, 4)
        sides = (corners[:, 2:] - corners[:, :2]).clip(0)
        if np.shape(coefficients) != (len(corners), count):
            raise ArgumentError(f"coefficients must be {len(corners), count}, but got {np.shape(coefficients)}")
        offsets = np.concatenate([[0], sides.prod(1).cumsum()])
        pixels = np.empty(offsets[-1], bool)
        if pixels.size:
            cu, stream, cells = cuda.driver(), self._executor.stream, rows * columns
            given = np.ascontiguousarray(coefficients, np.float32), np.c_[corners[:, :2], sides, offsets[:-1]]
            starts = _packed([given[0].nbytes, given[1].nbytes, 4 * len(corners) * cells, pixels.size])
            weights, regions, mixtures, masks = (self._scratch.on_device(starts[-1]) + start for start in starts[:4])
            planes = self._planes.on_device(0) + row * count * cells * self._planes_type.itemsize
            axes = [float(value) for axis in placement._in_planes((rows, columns), width, height) for value in axis]
            grid = min(kernels.blocks(int(sides.prod(1).max())), 256), len(corners)
            with self._executor.lock, self._device:
                for target, array in zip((weights, regions), given):
                    cuda.check(cu.cuMemcpyHtoDAsync(target, array.ctypes.data, array.nbytes, stream))
                self._mix((kernels.blocks(cells), len(corners)), stream, planes, weights, mixtures, count, cells)
                self._threshold(grid, stream, mixtures, regions, masks, columns, rows, *axes)
                cuda.check(cu.cuMemcpyDtoHAsync(pixels.ctypes.data, masks, pixels.size, stream))
                cuda.check(cu.cuStreamSynchronize(stream))
        return [pixels[start:end].reshape(size[::-1]) for start, end, size in zip(offsets, offsets[1:], sides)]


def _packed(sizes: Sequence[int]) -> list[int]:
    """Where each of these many bytes begins in one buffer, and where that ends."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + size + -size % _ALIGNMENT)
    return starts


def _gather(frame: np.ndarray, rows: np.ndarray, target: np.ndarray) -> None:
    target = target[: len(rows) * frame[0].size].reshape(len(rows), *frame.shape[1:])
    if frame.flags.c_contiguous:
        frame.take(rows, axis=0, out=target, mode="clip")  # with the default mode, numpy would copy twice
    else:
        target[:] = frame[rows]
