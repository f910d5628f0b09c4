"""Mathematical functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..graph import Tensor
from .base import as_operand, constant
from .casts import cast, to_float
from .elementwise import common_type, eq, logical_not, logical_or, lt, maximum, mul, ne, sub, where


def _unary(input: Tensor, op: str, numpy: Callable[..., Any], on_integers: Any = None) -> Tensor:
    """`on_integers` computes functions whose result stays an integer. The others give float32, as in torch."""
    x = as_operand(input)
    if on_integers and not x.is_floating_point():
        return Tensor(on_integers(x).value)
    x = to_float(x)
    if not x.is_constant:
        return x.network.emit("unary", x.raw, getattr(trt.UnaryOperation, op))
    with np.errstate(all="ignore"):
        return constant(np.asarray(numpy(x.value.array.astype(np.float64))).astype(x.dtype), x)


def _unchanged(x: Tensor) -> Tensor:
    return x


def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return _unary(input, "EXP", np.exp)


def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return _unary(input, "LOG", np.log)


def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return _unary(input, "SQRT", np.sqrt)


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return _unary(input, "RECIP", np.reciprocal)


def erf(input: Tensor) -> Tensor:
    """The Gauss error function."""
    return _unary(input, "ERF", np.vectorize(math.erf, otypes=[float]))


def sin(input: Tensor) -> Tensor:
    """The sine of angles in radians."""
    return _unary(input, "SIN", np.sin)


def cos(input: Tensor) -> Tensor:
    """The cosine of angles in radians."""
    return _unary(input, "COS", np.cos)


def tan(input: Tensor) -> Tensor:
    """The tangent of angles in radians."""
    return _unary(input, "TAN", np.tan)


def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return _unary(input, "SINH", np.sinh)


def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return _unary(input, "COSH", np.cosh)


def asin(input: Tensor) -> Tensor:
    """The inverse sine, in radians."""
    return _unary(input, "ASIN", np.arcsin)


def acos(input: Tensor) -> Tensor:
    """The inverse cosine, in radians."""
    return _unary(input, "ACOS", np.arccos)


def atan(input: Tensor) -> Tensor:
    """The inverse tangent, in radians."""
    return _unary(input, "ATAN", np.arctan)


def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return _unary(input, "ASINH", np.arcsinh)


def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _unary(input, "ACOSH", np.arccosh)


def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _unary(input, "ATANH", np.arctanh)


def ceil(input: Tensor) -> Tensor:
    """Each element rounded up."""
    return _unary(input, "CEIL", np.ceil, _unchanged)


def floor(input: Tensor) -> Tensor:
    """Each element rounded down."""
    return _unary(input, "FLOOR", np.floor, _unchanged)


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return _unary(input, "NEG", np.negative, lambda x: sub(0, x))


def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return _unary(input, "ABS", np.abs, lambda x: x if x.dtype == dtypes.uint8 else maximum(x, sub(0, x)))


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, by the sign of each element."""
    x = as_operand(input)  # by comparisons, since TensorRT's SIGN keeps a NaN where torch gives 0
    return cast(where(lt(x, 0), -1, lt(0, x)), x.dtype)


def _round(input: Tensor) -> Tensor:
    return _unary(input, "ROUND", np.rint, _unchanged)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element rounded to `decimals` places. A tie goes to the even neighbour."""
    if not decimals:
        return _round(input)
    x = to_float(input)  # scaled in float32, since 100 to three places would overflow fp16
    return cast(_round(cast(x, dtypes.float32) * 10.0**decimals) / 10.0**decimals, x.dtype)


def trunc(input: Tensor) -> Tensor:
    """Each element rounded towards 0."""
    return where(lt(input, 0), ceil(input), floor(input))


def square(input: Tensor) -> Tensor:
    """`input * input`. Bools give int64."""
    return cast(input, dtypes.int64) if input.dtype == dtypes.bool_ else mul(input, input)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return reciprocal(sqrt(input))


def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return 2.0**input


def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return log(input) / math.log(2)


def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return log(input) / math.log(10)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    x = cast(to_float(input), dtypes.float32)
    near_zero = x * (1 - x * (0.5 - x / 3))  # 1 + x would round x away
    return cast(where(abs(x) < 1e-2, near_zero, log(1 + x)), to_float(input).dtype)


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    x = cast(to_float(input), dtypes.float32)
    return cast(where(abs(x) < 1e-2, x * (1 + x * (0.5 + x / 6)), exp(x) - 1), to_float(input).dtype)


def _sign_bit(x: Tensor) -> Tensor:
    return logical_or(lt(x, 0), lt(reciprocal(x), 0))  # only its reciprocal tells -0.0 from 0.0


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point with y = `input` and x = `other`, from -pi to pi."""
    dtype = common_type(input, other)
    y, x = (abs(cast(side, dtype if dtypes.is_float(dtype) else dtypes.float32)) for side in (input, other))
    angle = atan(where(eq(y, x), ne(y, 0), y / x))  # 0 / 0 and inf / inf would be NaN
    angle = where(_sign_bit(other), math.pi - angle, angle)
    return where(_sign_bit(input), -angle, angle)


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    x = to_float(input)
    return ne(x, x) if x.is_constant else x.network.emit("unary", x.raw, trt.UnaryOperation.ISNAN)


def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    x = to_float(input)
    return eq(abs(x), math.inf) if x.is_constant else x.network.emit("unary", x.raw, trt.UnaryOperation.ISINF)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return logical_not(logical_or(isnan(input), isinf(input)))


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replaces NaN and the infinities, by default with 0 and the type's largest and lowest values."""
    if not input.is_floating_point():
        return Tensor(input.value)
    top = dtypes.largest(input.dtype)
    ends = where(lt(input, 0), -top if neginf is None else float(neginf), top if posinf is None else float(posinf))
    return where(isnan(input), float(nan), where(isinf(input), cast(ends, input.dtype), input))
