"""A product and the 1×1 convolution or linear layer after it, as one kernel. It competes with those two."""

import itertools
from dataclasses import dataclass

import numpy as np

from ..core.expr import sym_min
from .buffers import CHUNK, Buffer
from .fusion import Fusion, Tiling, aligned, ceil_div, varied
from .products import Product, column_order
from .source import Hardware, Source, Variant
from .tiling import Patch, multiplying

WIDEST = 256  # channels of the second result, all of which a warpgroup holds


@dataclass(eq=False)
class Chained(Fusion):
    """The first result is among the outputs if others read it too. A tiling is that of the first product's patch."""

    first: Product
    second: Product

    kind = "chain"

    @property
    def parts(self) -> tuple[Fusion, ...]:
        return self.first, self.second

    def _buffers(self) -> list[Buffer]:
        return [buffer for buffer in (*self.first.inputs, *self.second.inputs) if buffer not in self.first.outputs]

    def _places(self, patch: Patch) -> dict[str, int]:
        """The layout of shared memory. It starts with the first weights."""
        wide, last = self.first.problem, self.second.problem
        vectors = (aligned(each.epilogue.vectors * each.width * 4) for each in (wide, last))
        sizes = patch.steps * wide.width * 32, wide.width * last.width * 2, *vectors, patch.shared - patch.places[1]
        return dict(zip(("SECOND_AT", "MIDDLE_AT", "VECTORS_AT", "PATCHES_AT", "END"), itertools.accumulate(sizes)))

    def _resident(self, patch: Patch, hardware: Hardware) -> int:
        wide, last = self.first.problem, self.second.problem
        held = patch.columns * (3 + wide.epilogue.operands) + last.width * (2 + last.epilogue.operands)
        return hardware.resident(128 * patch.groups, patch.slabs * held // 4 + 44, self._places(patch)["END"])

    def _cycles(self, patch: Patch, count: int, hardware: Hardware) -> float:
        wide, last = self.first.problem, self.second.problem
        turns, resident = wide.width // patch.columns, self._resident(patch, hardware)
        products = turns * patch.steps * multiplying(patch.columns, hardware) + wide.width / 16 * multiplying(
            last.width, hardware
        )
        ending = sum(each.width * (1.5 + each.epilogue.lines) for each in (wide, last))
        alone = patch.slabs * (products + 2 * ending) + 1200 + turns * (200 + 600 * wide.epilogue.operands)
        blocks = min(ceil_div(count * patch.tiles, patch.groups), hardware.processors * resident)
        tiles = ceil_div(count * patch.tiles, blocks)
        busy = ceil_div(blocks, hardware.processors) * tiles * patch.slabs * max(products, ending)
        return float(np.hypot(busy, ceil_div(tiles, patch.groups) * alone))

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        problem = self.first.problem
        widths = [columns for columns in range(16, 129, 16) if problem.width % columns == 0]
        found = {each: Patch(problem, *each) for each in itertools.product(widths, (1, 2, 3, 4), (1, 2))}
        fitting = {each: patch for each, patch in found.items() if self._resident(patch, hardware)}
        return varied({("chain", *each): self._cycles(patch, count, hardware) for each, patch in fitting.items()})

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        first, second, (middle,) = self.first, self.second, self.first.outputs
        source, patch = Source(second.outputs), Patch(first.problem, *tiling[1:])
        places, resident = self._places(patch), self._resident(patch, hardware)
        first.describe_input(source)
        source.define(**patch.settings(hardware) | places | {"RESIDENT": resident}, PICTURE=0, CHAINED=1)
        source.formula("Middle", first.epilogue, middle.positions, middle.width)
        source.formula("Epilogue", second.epilogue, second.positions, second.problem.width)
        source.define(
            KEPT=source.pointer(middle) if middle in self.outputs else "(T*)nullptr", KEEPS=middle in self.outputs
        )
        source.use_tensor_cores(patch.columns, hardware, from_registers=second.problem.width)

        def weights() -> np.ndarray:
            # The first product's sums become the second's left side as they lie in the registers.
            order = (np.arange(0, middle.width, patch.columns)[:, None] + column_order(patch.columns)).ravel()
            chunks = (
                second.chunks(source.dtype)
                .reshape(-1, middle.width)[:, order]
                .reshape(-1, middle.width // CHUNK, CHUNK)
            )
            last = second.packed(chunks, second.problem.width, middle.width // CHUNK)
            return np.concatenate([first.patch_weights(patch, source.dtype).ravel(), last.ravel()])

        def grid(count: int) -> list[int]:
            return [sym_min(ceil_div(count * patch.tiles, patch.groups), hardware.processors * resident)]

        return source.finish(["tile", "planes", "patch"], grid, places["END"], weights)
