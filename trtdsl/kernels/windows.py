"""What treats each channel alone: depthwise convolutions, pools, element-wise layers, and means over the pixels."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ..ops.conv_layer import Geometry
from .buffers import CHUNK, Buffer, Operand
from .formulas import Formula
from .fusion import Fusion, Tiling, ceil_div, window_settings
from .source import Hardware, Source, Variant

_THREADS = 128


@dataclass(eq=False)
class Window(Fusion):
    input: Operand
    reduction: str  # "WEIGHTED", "LARGEST" or "AVERAGE"
    geometry: Geometry
    given: tuple[int, ...]
    made: tuple[int, ...]
    epilogue: Formula
    weight: np.ndarray | None = None
    counts_padding: bool = False  # whether an average does

    kind = "window"

    def _buffers(self) -> list[Buffer]:
        return [buffer for each in (self.input, *self.epilogue.operands) for buffer in each.buffers]

    def span(self, axis: int, size: int) -> int:
        """How many pixels lie under so many results."""
        geometry = self.geometry
        return (size - 1) * geometry.stride[axis] + (geometry.kernel[axis] - 1) * geometry.dilation[axis] + 1

    def _threads(self, count: int, words: int, height: int, width: int) -> int:
        return count * (
            ceil_div(self.made[0], height) * ceil_div(self.made[1], width) * self.input.width // (2 * words)
        )

    def _registers(self, words: int, height: int, width: int) -> tuple[int, int]:
        """With how many rows loaded ahead, and about how many registers in all."""
        (taps, columns), rows, row = self.geometry.kernel, self.span(0, height), self.span(1, width) * words
        ahead, open_rows = min(max(48 // row, 1), rows), min(height, ceil_div(taps, self.geometry.stride[0]))
        weights = (taps + 2 * open_rows) * columns * words * (self.weight is not None)
        results = height * width * words * (1 + (self.reduction != "LARGEST"))
        return ahead, 24 + weights + min(ahead + 1, rows) * row + results

    def _cycles(self, count: int, hardware: Hardware, words: int, height: int, width: int) -> float:
        taps, pixels = math.prod(self.geometry.kernel), self.span(0, height) * self.span(1, width)
        weights, (ahead, registers) = taps * (self.weight is not None), self._registers(words, height, width)
        results = height * width * (2 * words * (taps + 1 + 1.5 * len(self.epilogue.lines)) + 4)
        work = 60 + results + (pixels + weights) * (2 + 2 * words)
        warps = ceil_div(ceil_div(self._threads(count, words, height, width), _THREADS), hardware.processors)
        waves = ceil_div(warps, min(512 // registers, 12))
        moving = (pixels + weights + height * width) * 4 * (0.5 + words)
        return float(math.hypot(warps * max(work, moving), waves * (600 + 400 * self.span(0, height) / ahead + work)))

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        taps = math.prod(self.geometry.kernel)
        sizes = (
            [n for n in choices if n == 1 or n <= made]
            for choices, made in zip(((1, 2, 4, 7), (1, 2, 4, 7, 8)), self.made)
        )
        found = [each for each in itertools.product((4, 2, 1), *sizes) if self._registers(*each)[1] <= 230]
        # The compiler puts more weights than these in local memory.
        found = [each for each in found if self.weight is None or each[0] == 1 or each[0] * taps <= 24]
        found = [each for each in found if math.prod(each) * taps <= 1600]  # to compile soon
        return [("window", *each) for each in sorted(found, key=lambda each: self._cycles(count, hardware, *each))]

    def describe(self, source: Source, words: int, height: int, width: int, *, ahead: int) -> None:
        """Writes what stencil.cuh needs."""
        geometry = self.geometry
        source.define(**window_settings(geometry, self.given, self.made), KIND=self.reduction)
        for axis, size, before, after in zip("YX", self.given, geometry.before, geometry.after):
            low, high = (-before, size + after) if self.counts_padding else (0, size)
            source.define(**{f"{axis}_LOW": low, f"{axis}_HIGH": high})
        source.formula("Epilogue", self.epilogue, self.input.positions, self.input.width)
        weights = np.zeros((math.prod(geometry.kernel) * (self.weight is not None), self.input.width), source.dtype)
        if self.weight is not None:
            weights[:, self.input.positions] = self.weight.reshape(len(self.weight), -1).T
        source.define(WORDS=words, TH=height, TW=width, AHEAD=ahead, TAPS_AT=source.constant(weights))

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        source, settings = Source(self.outputs), tiling[1:]
        self.describe(source, *settings, ahead=self._registers(*settings)[0])
        source.define(THREADS=_THREADS)
        source.operand("Input", self.input)
        return source.finish(["stencil", "window"], lambda count: [ceil_div(self._threads(count, *settings), _THREADS)])


@dataclass(eq=False)
class Mean(Fusion):
    input: Operand

    kind = "mean"

    def _buffers(self) -> list[Buffer]:
        return self.input.buffers

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        pixels, chunks = len(self.input.runs[0].rows), self.input.width // CHUNK

        def cycles(lanes: int, threads: int) -> float:
            blocks = ceil_div(count * ceil_div(chunks, lanes), hardware.processors)
            turns = ceil_div(pixels * lanes, threads)
            return blocks * threads / 32 * (turns * (12 + 24 / lanes) + 30) + ceil_div(turns, 8) * 600

        found = itertools.product([n for n in (1, 2, 4, 8, 16) if n < 2 * chunks], (64, 128, 256, 512, 1024))
        return [("mean", *each) for each in sorted(found, key=lambda each: cycles(*each))]

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        source, (_, lanes, threads) = Source(self.outputs), tiling
        source.define(PIXELS=len(self.input.runs[0].rows), LANES=lanes, THREADS=threads)
        source.operand("Input", self.input)
        blocks = ceil_div(self.input.width // CHUNK, lanes)
        return source.finish(["mean"], lambda count: [count * blocks], threads * lanes)
