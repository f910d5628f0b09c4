"""Padding layers."""

from typing import Any

from ..graph import Tensor
from ..ops.padding import pad
from ..ops.public import checked
from .module import Module


class _Pad(Module):
    _rank: int
    _mode: str
    value: float | None = None

    def __init__(self, padding: Any) -> None:
        self.padding = (padding,) * (2 * self._rank) if isinstance(padding, int) else tuple(padding)

    @checked
    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value


def _family(name: str, mode: str, base: type = _Pad) -> list[Any]:
    return [
        type(f"{name}{rank}d", (base,), {"_rank": rank, "_mode": mode, "__module__": __name__}) for rank in (1, 2, 3)
    ]


ZeroPad1d, ZeroPad2d, ZeroPad3d = _family("ZeroPad", "constant")
ConstantPad1d, ConstantPad2d, ConstantPad3d = _family("ConstantPad", "constant", _ConstantPad)
ReflectionPad1d, ReflectionPad2d, ReflectionPad3d = _family("ReflectionPad", "reflect")
ReplicationPad1d, ReplicationPad2d, ReplicationPad3d = _family("ReplicationPad", "replicate")
CircularPad1d, CircularPad2d, CircularPad3d = _family("CircularPad", "circular")
