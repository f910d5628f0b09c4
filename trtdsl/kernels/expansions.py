"""A 1×1 convolution and the depthwise one after it, as one kernel. It competes with the two that it could replace."""

import itertools
import math
from dataclasses import dataclass

from .buffers import CHUNK, Buffer, Operand
from .fusion import Fusion, Tiling, aligned, ceil_div, varied
from .products import Product
from .source import Hardware, Source, Variant
from .tiling import SLAB, stored, widths
from .windows import Window


@dataclass(eq=False)
class Expansion(Fusion):
    """A tiling has the channels, the threads, the height and the width of a block, and those of a thread."""

    first: Product
    second: Window
    input: Operand

    kind = "expansion"

    @property
    def parts(self) -> tuple[Fusion, ...]:
        return self.first, self.second

    def _buffers(self) -> list[Buffer]:
        return self.input.buffers

    def _pixels(self, height: int, width: int) -> int:
        return self.second.span(0, height) * self.second.span(1, width)

    def _places(self, columns: int, height: int, width: int) -> dict[str, int]:
        """The layout of shared memory, padded so that neighbouring threads use different banks."""
        chunks, pixels = self.input.width // CHUNK, self._pixels(height, width)
        area, pitch = aligned(pixels, 64), columns * 2 + 64 * (columns % 64 == 0)
        vectors = len(self.first.epilogue.vectors) * columns * 4
        sizes = map(
            aligned,
            (ceil_div(chunks, 2) * columns * 32, vectors, stored(chunks) * area * 16, max(pixels * pitch, SLAB)),
        )
        starts = zip(("VECTORS_AT", "PATCH_AT", "WIDE_AT", "END"), itertools.accumulate(sizes))
        return {"AREA": area, "PITCH": pitch, **dict(starts)}

    def _blocks(self, columns: int, height: int, width: int) -> int:
        rows, across = self.second.made
        return int(ceil_div(rows, height) * ceil_div(across, width) * ceil_div(self.outputs[0].width, columns))

    def _resident(self, tiling: Tiling, hardware: Hardware) -> int:
        _, columns, threads, height, width, *own = tiling
        kernel = self.second.geometry.kernel
        stencil = 2 * math.prod(kernel) + 2 * math.prod(own) + 3 * self.second.span(1, own[1])
        registers = 24 + max(stencil, columns // 2 + math.prod(kernel) + 24)
        return hardware.resident(threads, registers, self._places(columns, height, width)["END"])

    def _cycles(self, tiling: Tiling, count: int, hardware: Hardware) -> float:
        _, columns, threads, height, width, *own = tiling
        chunks, pixels, taps = self.input.width // CHUNK, self._pixels(height, width), self.second.geometry.kernel
        slab = columns / 2 * (1.5 + 1.5 * len(self.first.epilogue.lines)) + 60 + chunks * (15 + columns / 8)
        item = 2 * math.prod(own) * (math.prod(taps) + 2 + 1.5 * len(self.second.epilogue.lines))
        item += 4 * self._pixels(*own) + 30
        rounds = ceil_div(height * width // math.prod(own), threads // (columns // 2))
        work = 120 + 6 * math.prod(taps) + pixels * chunks * 25 / threads + rounds * item
        work += ceil_div(ceil_div(pixels, 64), threads // 128) * slab
        each = ceil_div(count * self._blocks(columns, height, width), hardware.processors)
        waves = ceil_div(each, self._resident(tiling, hardware))
        return math.hypot(each * work * threads / 128, waves * (1200 + 2 * work))

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        # A block's height or width, with a thread's.
        sides = [(2, 1), (4, 1), (4, 2), (4, 4), (7, 1), (7, 7), (8, 2), (8, 4), (14, 2), (14, 7), (16, 2), (16, 4)]
        rows, across = ([side for side in sides if side[0] < made + 2] or sides[:1] for made in self.second.made)
        columns = [each for each in widths(self.outputs[0].width) if each <= 96]
        found = [
            ("expansion", channels, threads, height, width, down, along)
            for channels, threads, (height, down), (width, along) in itertools.product(
                columns, (128, 256), rows, across
            )
            if down * along <= 16 and height <= width
        ]
        return varied({each: self._cycles(each, count, hardware) for each in found if self._resident(each, hardware)})

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        source, (_, columns, threads, height, width, *own) = Source(self.outputs), tiling
        self.second.describe(source, 1, *own, ahead=1)
        places, chunks, wide = self._places(columns, height, width), self.input.width // CHUNK, self.first.outputs[0]
        source.define(**places, BN=columns, BH=height, BW=width, CHUNKS=chunks, SLABS=1, RANKS=1, ROWS=0)
        source.define(THREADS=threads, RESIDENT=self._resident(tiling, hardware))
        source.operand("Input", self.input)
        source.formula("Middle", self.first.epilogue, wide.positions, wide.width)
        source.use_tensor_cores(columns, hardware)
        blocks, dtype = self._blocks(columns, height, width), source.dtype
        return source.finish(
            ["tile", "planes", "stencil", "expansion"],
            lambda count: [count * blocks],
            places["END"],
            lambda: self.first.packed(self.first.chunks(dtype), columns, aligned(chunks, 2)),
        )
