"""Padding layers."""

from collections.abc import Iterable, Sequence

from ..graph import Tensor
from ..graph.sizes import Int
from ..ops.padding import pad
from ..ops.public import checked
from .arguments import constructor
from .module import Module


class _Pad(Module):
    _rank: int
    _mode = "constant"
    value: float | None = None

    @constructor()
    def __init__(self, padding: int | Sequence[Int]) -> None:
        self.padding = tuple(padding) if isinstance(padding, Iterable) else (padding,) * (2 * self._rank)

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Pads the last axes by `padding`: a (before, after) pair for each, the last one first."""
        return pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    @constructor()
    def __init__(self, padding: int | Sequence[Int], value: float | None) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads a sequence with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads an image with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads a volume with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads a sequence with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads an image with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads a volume with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads a sequence with its mirror image about the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads an image with its mirror image about the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads a volume with its mirror image about the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads a sequence by repeating the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads an image by repeating the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads a volume by repeating the edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads a sequence by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads an image by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads a volume by wrapping around."""

    _rank, _mode = 3, "circular"
