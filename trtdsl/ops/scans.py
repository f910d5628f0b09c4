"""Running results in a logarithmic number of steps. TensorRT has a layer only for running sums."""

from typing import Any

from ..core import dtypes
from ..core.expr import sym_max
from ..graph import Tensor
from ..graph.sizes import Int
from . import unary
from .base import axis_of
from .bounds import bits
from .casts import cast
from .creation import arange
from .elementwise import where
from .reductions import amin, summable
from .shapes import on_axis, strided


def doublings(reach: Int) -> list[int]:
    """The distances 1, 2, 4 and so on whose steps together cover `reach` elements."""
    return [2**power for power in range(bits(sym_max(reach - 1, 0)))]


def shifted(x: Tensor, axis: int, distance: int, fill: Any) -> Tensor:
    """`x` moved forward along an axis. With a gather here, RTX's build time would double at every step."""
    starts = [-distance if other == axis else 0 for other in range(x.ndim)]
    return strided(x, starts, x.shape, [1] * x.ndim, "FILL", fill)


def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running product along `dim`. Integers and bools give int64."""
    x, axis = summable(input, dtype), axis_of(input, dim)
    if not x.ndim or 0 in x.value.dims:
        return Tensor(x.value)
    size = x.shape[axis]
    result = factors = cast(x, dtypes.float32 if x.is_floating_point() else dtypes.int64)
    for distance in doublings(size):
        result = result * shifted(result, axis, distance, 1)
    if x.is_floating_point():  # the factors beside a 0 may overflow among themselves, and 0 * inf is NaN
        places = on_axis(arange(size), x, axis)
        zero, wild = (amin(where(at, places, size), axis, True) for at in (factors == 0, ~unary.isfinite(factors)))
        result = where((places >= zero) & (places < wild), 0.0, result)
    return Tensor(cast(result, x.dtype).value)
