"""Division and remainders. TensorRT has no remainder, and `a - floor(a / b) * b` loses it to rounding."""

import math
from typing import Any

import numpy as np

from ..core import dtypes
from ..graph import Tensor
from . import unary
from .base import as_operand, choice, constant, is_number
from .casts import cast
from .elementwise import binary, clamp, common_type, lt, maximum, mul, ne, sub, where
from .gathering import take_along

_LOWEST, _HIGHEST = -126, 104  # the exponents of the last bit of the smallest and the largest float32


def _two_to(exponent: Tensor) -> Tensor:
    """From a table, since a GPU's `pow` isn't exact."""
    table = constant(np.ldexp(np.float32(1), np.arange(_LOWEST, _HIGHEST + 1)))
    return take_along(table if exponent.is_constant else exponent.network.constant(table), 0, exponent - _LOWEST)


def _last_bit(x: Tensor) -> Tensor:
    """An exponent `e` for which `x / 2**e` is a whole number below 2**26, even if the logarithm is off by one."""
    return cast(clamp(unary.floor(unary.log2(x)) - 24, _LOWEST, _HIGHEST), dtypes.int32)


def _positive_fmod(a: Tensor, b: Tensor) -> Tensor:
    """For finite `a >= b > 0`. With `a = m * 2**(e + gap)` and `b = n * 2**e`, it is `m * 2**gap % n * 2**e`."""
    low = _last_bit(b)
    high = maximum(_last_bit(a), low)
    unit, gap = _two_to(low), high - low
    m, n = cast(a / _two_to(high), dtypes.int64), maximum(cast(b / unit, dtypes.int64), 1)
    root, rest = (cast(_two_to(part), dtypes.int64) for part in (gap // 4, gap % 4))  # 2**gap would overflow
    root = root % n
    square = root * root % n
    return cast(square * square % n * m * rest % n, dtypes.float32) * unit


def _exact_fmod(a: Tensor, b: Tensor) -> Tensor:
    sizes = unary.abs(a), unary.abs(b)
    usable = [(size > 0) & (size < math.inf) for size in sizes]
    rest = _positive_fmod(*(where(fits, size, 1.0) for fits, size in zip(usable, sizes)))
    return where(sizes[0] < sizes[1], a, where(usable[0] & usable[1], where(a < 0, -rest, rest), math.nan))


def _needs_care(input: Any, other: Any) -> bool:
    """Whether a quotient would be rounded. That of integers isn't, nor that by 1, 2, 4 and so on."""
    by_power = is_number(other) and abs(other) >= 1 and abs(math.frexp(other)[0]) == 0.5
    return dtypes.is_float(common_type(input, other)) and not by_power


def _as_float32(*values: Any) -> list[Tensor]:
    return [cast(as_operand(value), dtypes.float32) for value in values]


def _wraps(rest: Tensor, divisor: Tensor) -> Tensor:
    """Where rounding a quotient down differs from rounding it towards 0."""
    return ne(rest, 0) & (lt(rest, 0) ^ lt(divisor, 0))


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, as floats unless `rounding_mode` is "floor" or "trunc"."""
    choice("rounding_mode", rounding_mode, (None, "floor", "trunc"))
    dtype = common_type(input, other)
    if rounding_mode is None:
        return binary("DIV", input, other, dtype if dtypes.is_float(dtype) else dtypes.float32)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if dtypes.is_float(dtype):
        return unary.trunc(div(input, other))
    floored = floor_divide(input, other)
    return floored + ((floored < 0) & ne(floored * other, input))


def floor_divide(input: Any, other: Any) -> Tensor:
    """`input / other`, rounded down. As in Python, `1.0 // 0.1` is 9."""
    if not _needs_care(input, other):
        return binary("FLOOR_DIV", input, other)
    a, b = _as_float32(input, other)
    rest = _exact_fmod(a, b)
    quotient = (a - rest) / b - _wraps(rest, b)  # whole, but for the rounding of this division
    low = unary.floor(quotient)
    return cast(where(b == 0, a / b, low + (quotient - low > 0.5)), common_type(input, other))


def remainder(input: Any, other: Any) -> Tensor:
    """What is left after dividing by `other`, with the sign of `other`, as Python's `%` gives."""
    if not _needs_care(input, other):
        return sub(input, mul(floor_divide(input, other), other))
    a, b = _as_float32(input, other)
    rest = _exact_fmod(a, b)
    return cast(where(_wraps(rest, b), rest + b, rest), common_type(input, other))


def fmod(input: Any, other: Any) -> Tensor:
    """What is left after dividing by `other`, with the sign of `input`."""
    if not _needs_care(input, other):
        return sub(input, mul(div(input, other, rounding_mode="trunc"), other))
    return cast(_exact_fmod(*_as_float32(input, other)), common_type(input, other))
