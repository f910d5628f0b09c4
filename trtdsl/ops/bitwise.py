"""Bitwise operations. TensorRT has them only for bools, so integers are taken apart into their bits."""

from typing import Any

import numpy as np

from ..core import dtypes
from ..errors import UnsupportedError
from ..graph import Tensor
from .base import as_operand, constant
from .casts import cast
from .elementwise import binary, common_type, logical_not, sub, where
from .reductions import sum
from .shapes import broadcast_shape, unsqueeze

_NUMPY = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


def _shared_bits(a: Tensor, b: Tensor, width: int) -> Tensor:
    """`a & b` for signed integers, in which the top bit weighs minus its power of 2."""
    powers = constant((1 << np.arange(width - 1)).astype(a.dtype))
    bits = unsqueeze(a, -1) // powers % 2 * (unsqueeze(b, -1) // powers % 2)
    low = sum(bits * powers, -1, dtype=a.dtype)
    return where(binary("AND", a < 0, b < 0), low + -(2 ** (width - 1)), low)


def _bitwise(op: str, input: Any, other: Any) -> Tensor:
    dtype = common_type(input, other)
    if dtypes.is_float(dtype):
        raise UnsupportedError(f"bitwise {op.lower()} takes bool or integer tensors, but got {dtype.name}")
    if dtype == dtypes.bool_:
        return binary(op, input, other)
    a, b = (cast(cast(as_operand(x), dtype), dtypes.promote(dtype, dtypes.int32)) for x in (input, other))
    if a.is_constant and b.is_constant:
        broadcast_shape(a, b)
        return cast(constant(_NUMPY[op](a.value.array, b.value.array), a, b), dtype)
    shared = _shared_bits(a, b, 8 * dtype.itemsize + (dtype == dtypes.uint8))
    # Each sum is of numbers with no bit in common, so none overflows.
    return cast(shared if op == "AND" else (a - shared) + (b if op == "OR" else b - shared), dtype)


def bitwise_and(input: Any, other: Any) -> Tensor:
    """`input & other`, for bools and integers."""
    return _bitwise("AND", input, other)


def bitwise_or(input: Any, other: Any) -> Tensor:
    """`input | other`, for bools and integers."""
    return _bitwise("OR", input, other)


def bitwise_xor(input: Any, other: Any) -> Tensor:
    """`input ^ other`, for bools and integers."""
    return _bitwise("XOR", input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for bools and integers."""
    if input.is_floating_point():
        raise UnsupportedError(f"~ takes a bool or integer tensor, but got {input.dtype.name}")
    return logical_not(input) if input.dtype == dtypes.bool_ else sub(-1, input)
