"""Arithmetic, comparison and choice between broadcast operands, with torch's type promotion."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import ArgumentError, UnsupportedError
from ..graph import Operation, SymInt, Tensor
from .base import as_operand, constant, is_number, network_of
from .casts import BYTES, cast, convert, raw_as, result_type
from .shapes import broadcast_shape, expand, with_rank


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """numpy refuses negative powers of integers. In torch they are 0, but for those of 1 and -1."""
    if dtypes.is_float(base.dtype):
        return np.power(base, exponent)
    return np.where(exponent < 0, (np.abs(base) == 1) * base ** (exponent % 2), base ** np.maximum(exponent, 0))


_NUMPY: dict[str, Any] = {
    "SUM": np.add, "SUB": np.subtract, "PROD": np.multiply, "DIV": np.divide, "FLOOR_DIV": np.floor_divide,
    "POW": _power, "MIN": np.minimum, "MAX": np.maximum, "EQUAL": np.equal, "LESS": np.less, "GREATER": np.greater,
    "AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor,
}  # fmt: skip
_COMPARISONS = ("EQUAL", "LESS", "GREATER")


def _operands(*values: Any) -> list[Any]:
    """Numbers and sizes stay as they are, since they promote more weakly than tensors."""
    return [v if is_number(v) or isinstance(v, SymInt) else as_operand(v) for v in values]


def common_type(*values: Any) -> DType:
    return result_type(_operands(*values))


def scalar_as(dtype: DType, value: Any) -> Any:
    """An argument such as `alpha`. For integer tensors, torch drops its fraction."""
    if dtypes.is_float(dtype) or not is_number(value):
        return value
    if not math.isfinite(value):
        raise ArgumentError(f"{value} doesn't fit a tensor of {dtype.name}")
    return bool(value) if dtype == dtypes.bool_ else int(value)


def _aligned(operands: Sequence[Any]) -> list[Tensor]:
    tensors = [as_operand(x) for x in operands]
    rank = len(broadcast_shape(*tensors))
    return [with_rank(x, rank) for x in tensors]


def _beyond_fp16(x: Any) -> bool:
    """Whether an operand would overflow fp16, or is a number that would vanish in it."""
    if is_number(x):
        return 0 < abs(x) < 6.2e-5 or 65504 < abs(x) < math.inf
    if isinstance(x, SymInt) or not x.is_constant:
        return isinstance(x, SymInt) or (x.ndim == 0 and x.dtype.itemsize > 2)
    array = x.value.array
    return array.dtype.itemsize > 2 and bool((np.isfinite(array) & (np.abs(array) > 65504)).any())


def binary(op: str, a: Any, b: Any, dtype: DType | None = None) -> Tensor:
    """One ElementWiseOperation, computed in `dtype` or in the operands' promoted type."""
    operands = _operands(a, b)
    dtype = work = dtype or result_type(operands)
    if dtype == dtypes.float16 and any(map(_beyond_fp16, operands)):
        work = dtypes.float32  # as torch does: 0 * -1e9 is 0, not NaN
    elif dtype in BYTES or (dtype == dtypes.bool_ and op not in ("AND", "OR", "XOR")):
        work = dtypes.int32
    x, y = _aligned(operands)
    if network := network_of(x, y):
        if op in ("AND", "OR") and (other := _absorbed(x, y, op == "OR")) is not None:
            # RTX 1.6 can't build `x & False` or `x | True`.
            nothing = binary("XOR", other, other, work)
            return cast(binary("XOR", nothing, op == "OR"), dtype)
        for one, other in (x, y), (y, x):
            # transformers widens a padding mask so. As an expansion, attention can see that its rows are alike.
            if op == "AND" and one.is_constant and not one.value.unloaded and one.value.array.all():
                return Tensor(expand(cast(other, dtype), broadcast_shape(x, y)).value)
        raws = raw_as(network, x, work), raw_as(network, y, work)
        result = network.emit("elementwise", *raws, getattr(trt.ElementWiseOperation, op))
    else:
        with np.errstate(all="ignore"):
            result = constant(_NUMPY[op](cast(x, work).value.array, cast(y, work).value.array), x, y)
    if op in _COMPARISONS:
        return result
    return cast(result, dtype)


def _absorbed(x: Tensor, y: Tensor, truth: bool) -> Tensor | None:
    """The other operand, if one is a single constant of this truth value."""
    for one, other in (x, y), (y, x):
        if one.is_constant and one.value.array.size == 1 and bool(one.value.array.item()) == truth:
            return other
    return None


def rounded_once(formula: Callable[..., Tensor], *values: Any) -> Tensor:
    """A formula of several steps. Like torch, it works on 16-bit floats in float32, where no step overflows."""
    dtype = common_type(*values)
    if not dtypes.is_float(dtype):
        return formula(*values)
    return cast(formula(*(cast(x, dtypes.float32) if isinstance(x, Tensor) else x for x in _operands(*values))), dtype)


def _scaled(operation: Callable[[Any, Any], Tensor], input: Any, other: Any, alpha: Any) -> Tensor:
    if is_number(alpha) and abs(alpha) <= 1:  # this can't overflow, and in 16 bits it can join a convolution
        return operation(input, other * alpha)
    return rounded_once(lambda a, b: operation(a, b * alpha), input, other)


class Sum(Operation):
    """The sum of two float tensors that the network computes."""


def add(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    if alpha != 1:
        return _scaled(add, input, other, alpha)
    result = binary("SUM", input, other)
    if all(isinstance(x, Tensor) and not x.is_constant and x.is_floating_point() for x in (input, other)):
        result.network.operations.append(Sum([input.value, other.value], result.value))
    return result


def sub(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    if common_type(input, other) == dtypes.bool_:
        raise UnsupportedError("bool tensors can't be subtracted; use ^ or ~")
    return binary("SUB", input, other) if alpha == 1 else _scaled(sub, input, other, alpha)


def mul(input: Any, other: Any) -> Tensor:
    """`input * other`."""
    return binary("PROD", input, other)


def pow(input: Any, exponent: Any) -> Tensor:
    """`input ** exponent`. Traced integers need an exponent that is a number, 0 or more."""
    dtype = common_type(input, exponent)
    whole = is_number(exponent) and exponent >= 0 and float(exponent).is_integer()
    if whole and (exponent in (1, 2, 3) or not dtypes.is_float(dtype)):  # exact, for negative bases too
        base = cast(as_operand(input), dtype)
        result = Tensor(base.value) if exponent else add(mul(base, 0), 1)
        for bit in f"{int(exponent):b}"[1:]:  # by squaring
            result = mul(mul(result, result), base) if bit == "1" else mul(result, result)
        return result
    if dtypes.is_float(dtype):
        return binary("POW", input, exponent)
    if network_of(input, exponent) or is_number(exponent):
        raise UnsupportedError("integer powers need a constant exponent of 0 or more; call .float() first")
    return binary("POW", input, exponent)


def maximum(input: Any, other: Any) -> Tensor:
    """The larger of each pair of elements."""
    return binary("MAX", input, other)


def minimum(input: Any, other: Any) -> Tensor:
    """The smaller of each pair of elements."""
    return binary("MIN", input, other)


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """`input` held between `min` and `max`, one of which may be left out."""
    if min is None and max is None:
        raise ArgumentError("clamp needs min or max")
    result = input if min is None else maximum(input, min)
    return result if max is None else minimum(result, max)


def clamp_min(input: Tensor, min: Any) -> Tensor:
    """`input`, raised to `min` where it is lower."""
    return maximum(input, min)


def clamp_max(input: Tensor, max: Any) -> Tensor:
    """`input`, lowered to `max` where it is higher."""
    return minimum(input, max)


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """`input + weight * (end - input)`."""

    def from_the_nearer_end(a: Any, b: Any, share: Any) -> Tensor:  # so that a weight of 1 gives exactly `end`
        if is_number(share):
            base, share = (a, share) if abs(share) < 0.5 else (b, share - 1)
        else:
            near = lt(mul(share, share), 0.25)
            base, share = where(near, a, b), where(near, share, sub(share, 1))
        return add(base, mul(share, sub(b, a)))

    return rounded_once(from_the_nearer_end, input, end, weight)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    factor = scalar_as(common_type(input, tensor1, tensor2), value)
    return rounded_once(lambda a, b, c: add(a, mul(b if factor == 1 else mul(b, factor), c)), input, tensor1, tensor2)


def eq(input: Any, other: Any) -> Tensor:
    """`input == other`, for each element."""
    return binary("EQUAL", input, other)


def ne(input: Any, other: Any) -> Tensor:
    """`input != other`, for each element."""
    return logical_not(eq(input, other))


def lt(input: Any, other: Any) -> Tensor:
    """`input < other`, for each element."""
    return binary("LESS", input, other)


def gt(input: Any, other: Any) -> Tensor:
    """`input > other`, for each element."""
    return binary("GREATER", input, other)


def le(input: Any, other: Any) -> Tensor:
    """`input <= other`, for each element."""
    return logical_or(lt(input, other), eq(input, other))  # `not >` would be true for NaN


def ge(input: Any, other: Any) -> Tensor:
    """`input >= other`, for each element."""
    return logical_or(gt(input, other), eq(input, other))


def logical_and(input: Any, other: Any) -> Tensor:
    """True where both are other than 0."""
    return binary("AND", input, other, dtypes.bool_)


def logical_or(input: Any, other: Any) -> Tensor:
    """True where either is other than 0."""
    return binary("OR", input, other, dtypes.bool_)


def logical_xor(input: Any, other: Any) -> Tensor:
    """True where exactly one is other than 0."""
    return binary("XOR", input, other, dtypes.bool_)


def logical_not(input: Tensor) -> Tensor:
    """True where `input` is 0."""
    x = cast(as_operand(input), dtypes.bool_)
    return constant(~x.value.array, x) if x.is_constant else x.network.emit("unary", x.raw, trt.UnaryOperation.NOT)


def where(condition: Tensor, input: Any = None, other: Any = None) -> Tensor:
    """`input` where `condition` is true, and `other` elsewhere. torch's one-argument form is refused."""
    if input is None or other is None:
        raise UnsupportedError("where needs input and other, since the one-argument form has a data-dependent shape")
    if as_operand(condition).dtype != dtypes.bool_:
        raise ArgumentError(f"a condition or mask must be bool, but got {condition.dtype}; call .bool() first")
    operands = _operands(input, other)
    dtype = result_type(operands)
    if dtypes.is_float(dtype):  # a large finite fill, such as -1e9, stays finite in fp16
        limit = dtypes.largest(dtype)
        operands = [min(max(v, -limit), limit) if is_number(v) and math.isfinite(v) else v for v in operands]
    mask, x, y = _aligned([condition, *operands])
    network = network_of(mask, x, y)
    if network is None:
        return constant(np.where(mask.value.array, cast(x, dtype).value.array, cast(y, dtype).value.array), mask, x, y)
    work = dtypes.int32 if dtype.itemsize == 1 else dtype
    raws = raw_as(network, mask, dtypes.bool_), raw_as(network, x, work), raw_as(network, y, work)
    return convert(network.emit("select", *raws), dtype)


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`value` where `mask` is true, and `input` elsewhere. In fp16, a fill such as -1e9 stays finite."""
    fill = value if is_number(value) and input.is_floating_point() else cast(as_operand(value), input.dtype)
    return where(mask, fill, input)
