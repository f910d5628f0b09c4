"""Integer arithmetic on sizes that are known only when an engine runs."""

import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import Self

INTEGER_OPS: dict[str, Callable[[Any, Any], Any]] = {
    "SUM": operator.add, "SUB": operator.sub, "PROD": operator.mul, "FLOOR_DIV": operator.floordiv,
    "MIN": min, "MAX": max,
}  # fmt: skip
_NEUTRAL = {"SUM": 0, "SUB": 0, "PROD": 1, "FLOOR_DIV": 1}


class Expr:
    """A leaf `("size", tensor, axis)`, or one of INTEGER_OPS, named as TensorRT names it, on two operands."""

    __array_ufunc__ = None

    def __init__(self, op: str, left: Any, right: Any) -> None:
        self.op, self.left, self.right = op, left, right

    def combine(self, op: str, other: Any, swap: bool = False) -> Self:
        """`op` on this size and `other`, which comes first if `swap`."""
        if isinstance(other, numbers.Integral):
            other = int(other)
            if other == _NEUTRAL.get(op) and (not swap or op in ("SUM", "PROD")):
                return self
        elif not isinstance(other, Expr):
            return self._with_other(op, other, swap)
        return type(self)(op, other, self) if swap else type(self)(op, self, other)

    def _with_other(self, op: str, other: Any, swap: bool) -> Any:
        return NotImplemented

    def __add__(self, other: Any) -> Self:
        return self.combine("SUM", other)

    def __radd__(self, other: Any) -> Self:
        return self.combine("SUM", other, swap=True)

    def __sub__(self, other: Any) -> Self:
        return self.combine("SUB", other)

    def __rsub__(self, other: Any) -> Self:
        return self.combine("SUB", other, swap=True)

    def __mul__(self, other: Any) -> Self:
        return self.combine("PROD", other)

    def __rmul__(self, other: Any) -> Self:
        return self.combine("PROD", other, swap=True)

    def __floordiv__(self, other: Any) -> Self:
        return self.combine("FLOOR_DIV", other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self.combine("FLOOR_DIV", other, swap=True)

    def __mod__(self, other: Any) -> Self:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Self:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __neg__(self) -> Self:
        return 0 - self


def as_tree(size: Any) -> Any:
    """An int, or nested `[op, left, right]` lists. With plain leaves, that is JSON."""
    if not isinstance(size, Expr):
        return int(size)
    return [size.op, size.left, size.right] if size.op == "size" else [size.op, as_tree(size.left), as_tree(size.right)]


def evaluate(
    tree: Any,
    leaf: Callable[[Any, int], Any],
    ops: Mapping[str, Callable[[Any, Any], Any]] = INTEGER_OPS,
    constant: Callable[[int], Any] = int,
) -> Any:
    """The value of a tree, with `leaf(tensor, axis)` giving the sizes."""
    if isinstance(tree, int):
        return constant(tree)
    op, left, right = tree
    if op == "size":
        return leaf(left, right)
    return ops[op](evaluate(left, leaf, ops, constant), evaluate(right, leaf, ops, constant))


def _extreme(op: str, a: Any, b: Any) -> Any:
    if isinstance(a, Expr):
        return a.combine(op, b)
    return b.combine(op, a) if isinstance(b, Expr) else INTEGER_OPS[op](a, b)


def sym_min(a: Any, b: Any) -> Any:
    """`min` for sizes that may be dynamic."""
    return _extreme("MIN", a, b)


def sym_max(a: Any, b: Any) -> Any:
    """`max` for sizes that may be dynamic."""
    return _extreme("MAX", a, b)
