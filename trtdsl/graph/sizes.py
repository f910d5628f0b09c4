"""Dynamic sizes, as `x.shape` returns them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from ..backend import trt
from ..core.expr import INTEGER_OPS, Expr
from ..core.signature import show
from ..errors import TraceError, user_line

if TYPE_CHECKING:
    from .graph import Graph
    from .tensor import Tensor


class Undecided(TraceError):
    """A comparison of sizes that is true for some of the declared ones, and false for others."""

    network: Graph
    key: Any  # the same for comparisons that agree at every corner of the ranges
    at_opt: bool

    def __reduce__(self) -> Any:
        return TraceError, (str(self),)


class SymInt(Expr):
    """A size that depends on a Dim. It does an int's arithmetic, and emits layers only when it is used.

    A comparison gives a plain bool if the answer is the same at the corners of the declared ranges. The network
    then asserts it, so that a shape between the corners can't get a wrong result.
    """

    __hash__ = object.__hash__

    def __init__(self, op: str, left: Any, right: Any) -> None:
        super().__init__(op, left, right)
        self._network: Graph = (right if isinstance(left, int) else left).network
        self._raw: Any = None
        self._remainder_of: tuple[SymInt, Any] | None = None  # for its name, since at the corners it is often just 0

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **kwargs: Any) -> Any:
        """With it, torch's functions take a size within a trace."""
        return NotImplemented

    @property
    def network(self) -> Graph:
        """The network whose inputs decide this size."""
        return self._network

    def _terms(self, known: Callable[[SymInt], bool]) -> Iterator[SymInt]:
        """The sizes that this one is computed from and then itself, until each is `known`. It doesn't recurse."""
        pending = [self]
        while pending:
            if known(size := pending[-1]):
                pending.pop()
            elif missing := [x for x in (size.right, size.left) if isinstance(x, SymInt) and not known(x)]:
                pending += missing
            else:
                yield size

    @property
    def raw(self) -> Any:
        """The size as an int64 ITensor of shape (1,)."""
        for size in self._terms(lambda size: size._raw is not None):
            size._raw = size._emit()
        return self._raw

    def _emit(self) -> Any:
        network = self.network
        if self.op == "size":
            return network.emit("gather", self.left.shape_raw, network.sizes([self.right]), 0).raw
        operands = network.sizes([self.left]), network.sizes([self.right])
        return network.emit("elementwise", *operands, getattr(trt.ElementWiseOperation, self.op)).raw

    def tensor(self) -> Tensor:
        """The size as a 0-d int64 tensor."""
        return self.network.emit("shuffle", self.raw, reshape_dims=())

    def now(self) -> int:
        """The value while the network's sizes are fixed."""
        values: dict[int, int] = {}
        for size in self._terms(lambda size: id(size) in values):
            if size.op == "size":
                values[id(size)] = int(size.left.like.shape[size.right])
            else:
                operands = (x if isinstance(x, int) else values[id(x)] for x in (size.left, size.right))
                values[id(size)] = INTEGER_OPS[size.op](*operands)
        return values[id(self)]

    def _decide(self, compare: Callable[[Any, Any], bool], symbol: str, other: Any, between: bool = False) -> bool:
        """With `between`, two sizes that cross between the corners count as equal somewhere."""
        if other is self:
            return compare(0, 0)
        if isinstance(other, float | np.floating):
            if not abs(float(other)) < 2**31:
                return compare(0, other)
            difference = self * 2 - (math.floor(other) + math.ceil(other))
        elif isinstance(other, int | np.integer | SymInt):
            difference = self - other
        else:
            return NotImplemented
        values: tuple[int, ...] = tuple(value for _, value in self.network.probe(difference.now))
        answers = {compare(value, 0) for value in values}
        if between and any(value < 0 for value in values) and any(value > 0 for value in values):
            answers.add(compare(0, 0))
        claim = f"{self} {symbol} {other}"
        if len(answers) != 1:
            doubt = Undecided(
                f"`{claim}` has no single answer over the declared sizes, and a network can't branch; "
                "use td.sym_min, td.sym_max or td.where, narrow the Dim's range, or make the size static"
            )
            at_opt = self.network.read_at(difference.now)
            doubt.network, doubt.key, doubt.at_opt = self.network, (symbol, values), compare(at_opt or 0, 0)
            raise doubt
        answer = answers.pop()
        holds: Any = compare(difference.tensor(), 0)
        where = user_line()
        message = f"the model was traced with `{claim}` being {answer} ({where.function}, line {where.line})"
        self.network.require(holds if answer else ~holds, message)
        return answer

    def __eq__(self, other: Any) -> bool:
        return self._decide(operator.eq, "==", other)

    def __ne__(self, other: Any) -> bool:
        return self._decide(operator.ne, "!=", other)

    def __lt__(self, other: Any) -> bool:
        return self._decide(operator.lt, "<", other)

    def __le__(self, other: Any) -> bool:
        return self._decide(operator.le, "<=", other)

    def __gt__(self, other: Any) -> bool:
        return self._decide(operator.gt, ">", other)

    def __ge__(self, other: Any) -> bool:
        return self._decide(operator.ge, ">=", other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        values = {value for _, value in self.network.probe(self.now)}
        if len(values) == 1 and self == min(values):
            return min(values)
        raise TraceError(
            f"the size {self} is dynamic, so it can't become a Python number; "
            "pass it on as it is (+, -, *, // and % work), or make it static"
        )

    def __float__(self) -> float:
        return float(self.__index__())

    def _with_other(self, op: str, other: Any, swap: bool) -> Any:
        if not isinstance(other, float | np.floating):
            return NotImplemented
        if op in ("MIN", "MAX"):
            return self.tensor().clamp(**{"max" if op == "MIN" else "min": other})
        return _calculate(INTEGER_OPS[op], other, self) if swap else _calculate(INTEGER_OPS[op], self, other)

    def __mod__(self, other: Any) -> SymInt:
        is_negated = self.op == "SUB" and isinstance(self.left, int) and self.left == 0
        if isinstance(other, int) and other > 1 and (is_negated or other == 2):
            # This is the padding up to a multiple. In the usual form, RTX takes a padded size for one that may be
            # negative, and refuses to resize it.
            size = self.right if is_negated else self
            result = (size + (other - 1)) // other * other - size
        else:
            result = super().__mod__(other)
        if isinstance(result, SymInt):
            result._remainder_of = self, other
        return result

    def __truediv__(self, other: Any) -> Tensor:
        return _calculate(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return _calculate(operator.truediv, other, self)

    def __floor__(self) -> SymInt:
        return self

    __ceil__ = __trunc__ = __round__ = __pos__ = __floor__

    def __abs__(self) -> SymInt:
        return self.combine("MAX", -self)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)  # type: ignore[list-item]
        return self.tensor() ** exponent

    def __repr__(self) -> str:
        if self._remainder_of:
            return "{} % {}".format(*self._remainder_of)
        return name_size(self.network.probe(self.now))


Int = int | SymInt
Sizes = Int | Sequence[Int]  # one size, or one for each axis


def _calculate(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Tensor:
    from .ratios import calculate  # a Ratio is a Tensor, whose shape holds SymInts

    return calculate(op, a, b)


def name_size(samples: Iterable[tuple[dict[str, int], int]]) -> str:
    """A name such as "batch" or "height/2" for a size, from its values at several settings of the Dims."""
    samples = list(samples)
    for name in samples[0][0] if samples else ():
        first, size = next(((sizes[name], value) for sizes, value in samples if sizes[name]), (1, 0))
        if size and all(value * first == sizes[name] * size for sizes, value in samples):
            common = math.gcd(size, first)
            times, over = size // common, first // common
            return (f"{times}*" if times != 1 else "") + name + (f"/{over}" if over != 1 else "")
    values = {value for _, value in samples}
    return str(values.pop()) if len(values) == 1 else f"{min(values)}..{max(values)}" if values else "?"


class Size(tuple[Any, ...]):
    """A tensor's shape: ints, and SymInts for dynamic axes."""

    def numel(self) -> Any:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other))

    def __repr__(self) -> str:
        return show(self)
