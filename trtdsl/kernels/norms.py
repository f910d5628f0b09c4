"""A layer norm over the channels."""

import itertools
import math
from dataclasses import dataclass

from ..plugins.source import float_literal
from .buffers import CHUNK, Buffer, Operand
from .formulas import Formula
from .fusion import Fusion, Tiling, ceil_div
from .source import Hardware, Source, Variant

WIDEST = 4096  # channels that a warp's registers hold


@dataclass(eq=False)
class Norm(Fusion):
    input: Operand
    epsilon: float
    epilogue: Formula

    kind = "norm"

    def _buffers(self) -> list[Buffer]:
        return [buffer for each in (self.input, *self.epilogue.operands) for buffer in each.buffers]

    @property
    def _rows(self) -> int:
        return math.prod(self.outputs[0].stored[1:-1])

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        chunks = self.input.width // CHUNK

        def cycles(lanes: int, threads: int) -> float:
            blocks, turns = ceil_div(count * self._rows * lanes, threads), ceil_div(chunks, lanes)
            return float((ceil_div(blocks, hardware.processors) * (threads / 128 + 0.3) + 2) * (turns + 1))

        widths = [lanes for lanes in (2, 4, 8, 16, 32) if chunks <= 4 * lanes or lanes == 32]
        return [
            ("norm", *each) for each in sorted(itertools.product(widths, (64, 256)), key=lambda each: cycles(*each))
        ]

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        source, (_, lanes, threads), rows = Source(self.outputs), tiling, self._rows
        source.define(ROWS=rows, LANES=lanes, THREADS=threads, EPSILON=float_literal(self.epsilon))
        source.define(EARLY=threads < 128 and self.input.width <= 4 * lanes * CHUNK)
        source.operand("Input", self.input)
        source.formula("Epilogue", self.epilogue, self.input.positions, self.input.width)
        return source.finish(["norm"], lambda count: [ceil_div(count * rows * lanes, threads)])
