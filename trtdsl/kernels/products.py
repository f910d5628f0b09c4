"""Convolutions and linear layers, on the tensor cores."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..core.dtypes import DType
from ..core.expr import sym_min
from ..ops.conv_layer import Geometry
from . import tiling
from .buffers import CHUNK, Buffer, Operand
from .formulas import Formula
from .fusion import Fusion, Tiling, ceil_div, window_settings
from .source import Hardware, Source, Variant


@dataclass(frozen=True)
class Picture:
    """An input of up to four channels, as it lies. `order` has its axes of samples, rows, columns and channels."""

    buffer: Buffer
    order: tuple[int, ...]


@dataclass(eq=False)
class Product(Fusion):
    """A linear layer is a 1×1 convolution on one row of pixels. `weight` has a row for each channel of each output."""

    input: Operand | Picture
    weight: np.ndarray
    geometry: Geometry
    given: tuple[int, ...]  # the height and the width of the input
    made: tuple[int, ...]
    epilogue: Formula
    prologue: Formula = field(default_factory=Formula)

    kind = "product"

    def _buffers(self) -> list[Buffer]:
        own = [self.input.buffer] if isinstance(self.input, Picture) else self.input.buffers
        return own + [b for each in (*self.prologue.operands, *self.epilogue.operands) for b in each.buffers]

    @property
    def positions(self) -> np.ndarray:
        """Of the weight's rows among the outputs' columns."""
        starts = np.cumsum([0, *(output.width for output in self.outputs)])
        return np.concatenate([start + output.positions for start, output in zip(starts, self.outputs)])

    @property
    def problem(self) -> tiling.Problem:
        width, effort = sum(output.width for output in self.outputs), tiling.Effort.of
        formulas = effort(self.prologue), effort(self.epilogue)
        if isinstance(self.input, Picture):
            return tiling.Problem(self.geometry, self.made, 1, width, *formulas, is_picture=True)
        chunks, tabulated = self.input.width // CHUNK, len(self.input.runs) > 3
        return tiling.Problem(self.geometry, self.made, chunks, width, *formulas, tabulated=tabulated)

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        return tiling.ranked(self.problem, count, hardware)

    def describe_input(self, source: Source) -> None:
        source.define(**window_settings(self.geometry, self.given, self.made))
        source.define(ROWS=math.prod(self.made), CHUNKS=self.problem.chunks)
        if isinstance(self.input, Picture):
            buffer, order = self.input.buffer, self.input.order
            axes = order[0], order[3], order[1], order[2]
            source.numbers("Picture", buffer, [np.arange(buffer.shape[axis]) * buffer.strides[axis] for axis in axes])
            source.formula("Prologue", self.prologue, np.arange(self.weight.shape[1]), CHUNK)
        else:
            source.operand("Input", self.input)
            source.formula("Prologue", self.prologue, self.input.positions, self.input.width)

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        self.describe_input(source := Source(self.outputs))
        source.formula("Epilogue", self.epilogue, self.positions, self.problem.width)
        source.use_tensor_cores(tiling[1], hardware)
        return (self._gemm if tiling[0] == "gemm" else self._patch)(source, tiling, hardware)

    def _gemm(self, source: Source, settings: Tiling, hardware: Hardware) -> Variant:
        gemm = tiling.Gemm(self.problem, *settings[1:])
        source.define(**gemm.settings(hardware))
        problem, dtype = gemm.problem, source.dtype

        def grid(count: int) -> tuple[int, ...]:
            return ceil_div(count * problem.rows, gemm.rows) * ceil_div(problem.width, gemm.columns), gemm.ranks

        depth = gemm.teams * gemm.ranks * gemm.tiles * gemm.steps * 2
        return source.finish(
            ["tile", "gemm"], grid, gemm.shared, lambda: self.packed(self.chunks(dtype), gemm.columns, depth)
        )

    def _patch(self, source: Source, settings: Tiling, hardware: Hardware) -> Variant:
        patch = tiling.Patch(self.problem, *settings[1:])
        source.define(**patch.settings(hardware), PICTURE=self.weight.shape[1] * patch.problem.is_picture, CHAINED=0)
        across = ceil_div(patch.problem.width, patch.columns)

        def grid(count: int) -> tuple[int, ...]:
            most = max(hardware.processors * patch.resident(hardware) // across, 1)
            return sym_min(ceil_div(count * patch.tiles, patch.groups), most), across

        return source.finish(
            ["tile", "planes", "patch"], grid, patch.shared, lambda: self.patch_weights(patch, source.dtype)
        )

    def patch_weights(self, patch: tiling.Patch, dtype: DType) -> np.ndarray:
        """With the taps in the order of their places in the patch."""
        order, chunks = np.argsort(patch.offsets), patch.problem.chunks
        taps = self.chunks(dtype).reshape(len(self.weight), len(order), chunks, CHUNK)[:, order]
        taps = np.pad(taps, [(0, 0), (0, 0), (0, tiling.stored(chunks) - chunks), (0, 0)])
        return self.packed(taps.reshape(len(taps), -1, CHUNK), patch.columns, 2 * patch.steps)

    def chunks(self, dtype: DType) -> np.ndarray:
        """The weights as (outputs, taps and chunks, 8), with zeros for whatever isn't a channel."""
        weight = self.weight.astype(dtype, copy=False).view(np.uint16).transpose(0, 2, 3, 1)
        if isinstance(self.input, Picture):
            wide = np.pad(weight, [(0, 0), (0, 0), (0, weight.shape[2] % 2), (0, 4 - weight.shape[3])])
        else:
            sources = np.zeros(self.input.width, np.int64)
            sources[self.input.positions] = range(weight.shape[3])
            wide = weight.take(sources, 3)
            wide[..., np.setdiff1d(range(self.input.width), self.input.positions)] = 0
        return wide.reshape(len(wide), -1, CHUNK)

    def packed(self, chunks: np.ndarray, columns: int, depth: int) -> np.ndarray:
        """As (tiles, chunks, columns, 8)."""
        tiles, column_of = ceil_div(self.problem.width, columns), np.argsort(column_order(columns))
        packed = np.zeros((tiles, depth, columns, CHUNK), np.uint16)
        packed[self.positions // columns, : chunks.shape[1], column_of[self.positions % columns]] = chunks
        return packed


def column_order(columns: int) -> np.ndarray:
    """The channel in each column of a tile. Within a unit, the tensor cores give a thread two of every 8 columns."""
    units = [32] * (columns // 32) + [size for size in (16, 8) if columns & size]
    orders = (np.arange(size).reshape(4, -1, 2).swapaxes(0, 1).ravel() for size in units)
    return np.concatenate([start + order for start, order in zip(np.cumsum([0, *units]), orders)])
