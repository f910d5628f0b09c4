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
from .elementwise import eq, logical_not, logical_or, lt, maximum, mul, ne, sub, where


def _function(name: str, op: str, numpy: Callable[..., Any], on_integers: Any = None) -> Callable[[Tensor], Tensor]:
    """`on_integers` computes functions whose result stays an integer. The others give float32, as in torch."""

    def function(input: Tensor) -> Tensor:
        x = as_operand(input)
        if on_integers and not x.is_floating_point():
            return Tensor(on_integers(x).value)
        x = to_float(x)
        if not x.is_constant:
            return x.network.emit("unary", x.raw, getattr(trt.UnaryOperation, op))
        with np.errstate(all="ignore"):
            return constant(np.asarray(numpy(x.value.array.astype(np.float64))).astype(x.dtype), x)

    function.__name__ = function.__qualname__ = name
    return function


def _unchanged(x: Tensor) -> Tensor:
    return x


exp = _function("exp", "EXP", np.exp)
log = _function("log", "LOG", np.log)
sqrt = _function("sqrt", "SQRT", np.sqrt)
reciprocal = _function("reciprocal", "RECIP", np.reciprocal)
erf = _function("erf", "ERF", np.vectorize(math.erf, otypes=[float]))
sin = _function("sin", "SIN", np.sin)
cos = _function("cos", "COS", np.cos)
tan = _function("tan", "TAN", np.tan)
sinh = _function("sinh", "SINH", np.sinh)
cosh = _function("cosh", "COSH", np.cosh)
asin = _function("asin", "ASIN", np.arcsin)
acos = _function("acos", "ACOS", np.arccos)
atan = _function("atan", "ATAN", np.arctan)
asinh = _function("asinh", "ASINH", np.arcsinh)
acosh = _function("acosh", "ACOSH", np.arccosh)
atanh = _function("atanh", "ATANH", np.arctanh)
ceil = _function("ceil", "CEIL", np.ceil, _unchanged)
floor = _function("floor", "FLOOR", np.floor, _unchanged)
neg = _function("neg", "NEG", np.negative, lambda x: sub(0, x))
abs = _function("abs", "ABS", np.abs, lambda x: x if x.dtype == dtypes.uint8 else maximum(x, sub(0, x)))
sign = _function("sign", "SIGN", np.sign, lambda x: cast(where(lt(x, 0), -1, ne(x, 0)), x.dtype))
_round = _function("round", "ROUND", np.rint, _unchanged)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    return _round(input * 10.0**decimals) / 10.0**decimals if decimals else _round(input)


def trunc(input: Tensor) -> Tensor:
    return where(lt(input, 0), ceil(input), floor(input))


def square(input: Tensor) -> Tensor:
    return mul(input, input)


def rsqrt(input: Tensor) -> Tensor:
    return reciprocal(sqrt(input))


def exp2(input: Tensor) -> Tensor:
    return 2.0**input


def log2(input: Tensor) -> Tensor:
    return log(input) / math.log(2)


def log10(input: Tensor) -> Tensor:
    return log(input) / math.log(10)


def log1p(input: Tensor) -> Tensor:
    x = cast(to_float(input), dtypes.float32)
    near_zero = x * (1 - x * (0.5 - x / 3))  # 1 + x would round x away
    return cast(where(abs(x) < 1e-2, near_zero, log(1 + x)), to_float(input).dtype)


def expm1(input: Tensor) -> Tensor:
    x = cast(to_float(input), dtypes.float32)
    return cast(where(abs(x) < 1e-2, x * (1 + x * (0.5 + x / 6)), exp(x) - 1), to_float(input).dtype)


def atan2(input: Tensor, other: Tensor) -> Tensor:
    angle = atan(where(eq(input, 0), 0.0, input / other))
    return where(lt(other, 0), where(lt(input, 0), angle - math.pi, angle + math.pi), angle)


def isnan(input: Tensor) -> Tensor:
    x = to_float(input)
    return ne(x, x) if x.is_constant else x.network.emit("unary", x.raw, trt.UnaryOperation.ISNAN)


def isinf(input: Tensor) -> Tensor:
    x = to_float(input)
    return eq(abs(x), math.inf) if x.is_constant else x.network.emit("unary", x.raw, trt.UnaryOperation.ISINF)


def isfinite(input: Tensor) -> Tensor:
    return logical_not(logical_or(isnan(input), isinf(input)))


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not input.is_floating_point():
        return Tensor(input.value)
    top = dtypes.largest(input.dtype)
    ends = where(lt(input, 0), -top if neginf is None else float(neginf), top if posinf is None else float(posinf))
    return where(isnan(input), float(nan), where(isinf(input), cast(ends, input.dtype), input))
