"""Fractions of dynamic sizes, such as `height / 2`."""

import math
import numbers
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..core.expr import sym_max, sym_min
from ..errors import TraceError
from .sizes import SymInt
from .tensor import Tensor

_EXACT: dict[Any, Callable[[Any, Any, Any, Any], tuple[Any, Any]]] = {
    operator.add: lambda a, b, c, d: (a * d + c * b, b * d),
    operator.sub: lambda a, b, c, d: (a * d - c * b, b * d),
    operator.mul: lambda a, b, c, d: (a * c, b * d),
    operator.truediv: lambda a, b, c, d: (a * d, b * c),
}


def _terms(value: Any) -> tuple[Any, Any] | None:
    if isinstance(value, Ratio):
        return value.numerator, value.denominator
    if isinstance(value, SymInt):
        return value, 1
    if isinstance(value, numbers.Real) and abs(float(value)) < 2**31:
        fraction = Fraction(float(value)).limit_denominator(10**6)  # 0.1 means a tenth
        return fraction.as_integer_ratio() if math.isclose(fraction, value, rel_tol=1e-7) else None
    return None


def _plain(value: Any) -> Any:
    return value.tensor() if isinstance(value, SymInt) else Tensor(value.value) if isinstance(value, Ratio) else value


def calculate(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Tensor:
    """An operation on sizes, Ratios and numbers gives a Ratio. With anything else it gives a plain tensor."""
    result, left, right = op(_plain(a), _plain(b)), _terms(a), _terms(b)
    if left is None or right is None or op not in _EXACT:
        return result
    terms = _EXACT[op](*left, *right)
    return result if any(isinstance(n, int) and abs(n) >= 2**31 for n in terms) else Ratio(result, *terms)


def _operator(op: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    return lambda self, other: calculate(op, other, self) if swap else calculate(op, self, other)


class Ratio(Tensor):
    """A 0-d float tensor that knows its exact value, so that rounding it gives a size again."""

    def __init__(self, tensor: Tensor, numerator: Any, denominator: Any) -> None:
        super().__init__(tensor.value)
        self.numerator, self.denominator = numerator, denominator

    __add__ = __iadd__ = __radd__ = _operator(operator.add)
    __mul__ = __imul__ = __rmul__ = _operator(operator.mul)
    __sub__ = __isub__ = _operator(operator.sub)
    __truediv__ = __itruediv__ = _operator(operator.truediv)
    __rsub__ = _operator(operator.sub, swap=True)
    __rtruediv__ = _operator(operator.truediv, swap=True)

    def write(self, result: Tensor) -> Any:
        return Tensor(result.value)  # `scale **= 2` rebinds the name, as it does for a float

    def __neg__(self) -> Tensor:
        return self * -1

    def __floor__(self) -> SymInt:
        return self.numerator // self.denominator

    def __ceil__(self) -> SymInt:
        return -(-self.numerator // self.denominator)

    def __trunc__(self) -> SymInt:
        return sym_max(math.floor(self), 0) + sym_min(math.ceil(self), 0)

    def __round__(self) -> SymInt:
        up: Any = math.floor(self + 0.5)
        down: Any = math.ceil(self - 0.5)
        return up - (up - down) * (up % 2)  # they differ only at a tie, which goes to the even one

    def __int__(self) -> int:
        raise TraceError("int() can't return a dynamic size; use //, math.floor, math.ceil, round or td.sym_int")


def floored_product(size: SymInt, factor: float) -> SymInt:
    """`math.floor(size * factor)` for a positive factor, as Python's floats give it: 90 * 0.7 is just below 63."""
    top = max(1, *(value for _, value in size.network.probe(size.now)))
    near = Fraction(factor).limit_denominator(top)  # no other multiple of 1 / size lies between the two
    if near != factor and not size <= top:
        raise TraceError(f"the size {size} has no largest value at the corners of the declared ranges")
    above, whole = size * near.numerator, size * near.numerator // near.denominator
    if near <= factor:
        return whole
    # Where `near` gives a whole number, the true product is just below it, and a float may round it back up.
    # Between two powers of two, that happens up to this share of the higher one.
    share = near / (near - Fraction(factor)) / 2**54
    if share >= 1:
        return whole
    below: Any = 1
    if share > 0.5:
        powers = (2**bits for bits in range(math.ceil(top * near).bit_length() + 1))
        below = sum(_exceeds(whole, math.floor(power * share)) - _exceeds(whole, power) for power in powers)
    return (above - below) // near.denominator


def _exceeds(size: SymInt, limit: int) -> SymInt:
    return sym_min(sym_max(size - limit, 0), 1)


def sym_int(a: Any) -> Any:
    """`int` for sizes, and fractions of them, that may be dynamic."""
    return math.trunc(a) if isinstance(a, SymInt | Ratio) else int(a)
