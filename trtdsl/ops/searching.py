"""Finding where values belong among sorted ones."""

from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from .base import as_operand, differ, network_of
from .bounds import bits
from .casts import cast, exactly
from .creation import full
from .elementwise import clamp, where
from .gathering import gather, take_along


def _bisect(sequence: Tensor, values: Tensor, right: bool, out_int32: bool) -> Tensor:
    """It halves as torch does, so that NaNs get the same places."""
    kind, size = dtypes.int32 if out_int32 else dtypes.int64, sequence.shape[-1]
    if 0 in (*sequence.value.dims, *values.value.dims):
        return full(values.shape, 0, dtype=kind)
    network, floats = network_of(sequence, values), sequence.is_floating_point() or values.is_floating_point()
    sequence, values = (exactly(network, x, dtypes.float32 if floats else dtypes.int64) for x in (sequence, values))
    low, high = full(values.shape, 0), full(values.shape, size)
    for _ in range(bits(size)):
        middle = (low + high) // 2
        place = clamp(middle, max=size - 1)
        found = take_along(sequence, 0, place) if sequence.ndim == 1 else gather(sequence, -1, place)
        past = found > values if right else found >= values
        low, high = where(past, low, clamp(middle + 1, max=high)), where(past, middle, high)
    return Tensor(cast(low, kind).value)


def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value belongs in the last axis of `sorted_sequence`: before those equal to it, or after if `right`."""
    sequence, values = sorted_sequence, as_operand(input)
    if side not in (None, "left", "right") or (side == "left" and right):
        raise ArgumentError(f"searchsorted's side must be 'left' or 'right' and agree with right, but got {side!r}")
    fits = sequence.ndim == values.ndim and not any(map(differ, sequence.shape[:-1], values.shape))
    if not sequence.ndim or (sequence.ndim > 1 and not fits):
        raise ShapeError(
            "searchsorted takes a 1-D sequence, or one that differs from the values only in its last size, "
            f"but got the shapes {sequence.shape} and {values.shape}"
        )
    if sorter is not None:
        if sorter.ndim != sequence.ndim or any(map(differ, sorter.shape, sequence.shape)):
            raise ShapeError(f"searchsorted's sorter has the shape {sorter.shape}, not {sequence.shape}")
        sequence = gather(exactly(network_of(sorter), sequence), -1, sorter)
    return _bisect(sequence, values, right or side == "right", out_int32)


def bucketize(input: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """How many of the sorted `boundaries` are below each value, or if `right`, not above it."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize takes 1-D boundaries, but got the shape {boundaries.shape}")
    return _bisect(boundaries, input, right, out_int32)
