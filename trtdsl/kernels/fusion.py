"""`Fusion`: some layers that one kernel can stand for."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..graph import Node
from ..ops.conv_layer import Geometry
from .buffers import Buffer
from .source import Hardware, Variant

Tiling = tuple[Any, ...]  # a template's name and its settings, as JSON can hold them
POINT = Geometry((1, 1))


def ceil_div(a: Any, b: int) -> Any:
    return (a + b - 1) // b


def aligned(size: int, alignment: int = 128) -> int:
    return int(ceil_div(size, alignment) * alignment)


def varied(cycles: Mapping[Tiling, float]) -> list[Tiling]:
    """The best by a model of their times. It is rough, so one that resembles those before it has to promise more."""
    left, order = dict(sorted(cycles.items(), key=lambda item: item[1])[:200]), list[Tiling]()
    while left and len(order) < 16:
        order.append(best := min(left, key=left.__getitem__))
        del left[best]
        for tiling in left:
            left[tiling] *= 1.1 if tiling[:2] == best[:2] else 1.04 if tiling[0] == best[0] else 1
    return order


@dataclass(eq=False)
class Fusion(abc.ABC):
    anchor: Node  # the layer that it is named after
    outputs: list[Buffer]

    kind: ClassVar[str]

    @property
    def count(self) -> int:
        """The size of its first axis, at the largest batch."""
        return self.outputs[0].stored[0]

    @property
    def parts(self) -> tuple["Fusion", ...]:
        """The fusions that it takes the place of, if it is chosen."""
        return ()

    @property
    def inputs(self) -> list[Buffer]:
        """What it reads, but for constants."""
        return [buffer for buffer in self._buffers() if buffer.values is None]

    @abc.abstractmethod
    def _buffers(self) -> list[Buffer]: ...

    @abc.abstractmethod
    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        """Those that fit the GPU, with the most promising for this size of the first axis first."""

    @abc.abstractmethod
    def write(self, tiling: Tiling, hardware: Hardware) -> Variant: ...


def exclusive(fusions: Iterable[Fusion]) -> set[Fusion]:
    """Each of these whose layers no earlier one has."""
    taken, found = set[Fusion](), set[Fusion]()
    for fusion in fusions:
        if taken.isdisjoint(parts := fusion.parts or [fusion]):
            taken.update(parts)
            found.add(fusion)
    return found


def window_settings(geometry: Geometry, given: Sequence[int], made: Sequence[int]) -> dict[str, int]:
    """A window and the heights and widths of its input and its output, as the templates name them."""
    pairs = {"KH KW": geometry.kernel, "SY SX": geometry.stride, "DY DX": geometry.dilation}
    pairs |= {"TOP SIDE": geometry.before, "IH IW": tuple(given), "OH OW": tuple(made)}
    return {name: int(value) for names, pair in pairs.items() for name, value in zip(names.split(), pair)}
