"""Functions that cut a tensor into parts, or reorder it along an axis."""

import itertools
from collections.abc import Sequence
from typing import Any

from ..core.expr import sym_max, sym_min
from ..errors import ArgumentError, ShapeError
from ..graph import SymInt, Tensor
from ..graph.sizes import Int
from ..graph.tensor import disjoint
from .base import as_size, axes_of, axis_of, differ
from .creation import arange
from .gathering import take_along, wrapped
from .indexing import from_end, getitem, pasted
from .shapes import along, cat, flatten, movedim, reshape, strided, unsqueeze


def select(input: Tensor, dim: int, index: Int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that axis."""
    return getitem(input, (slice(None),) * axis_of(input, dim) + (index,))


def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    """A view of `length` elements along `dim`, from `start`."""
    axis = axis_of(input, dim)
    size = input.size(dim)
    if isinstance(start, Tensor) and not start.is_constant:  # a computed index, whose range isn't checked
        return take_along(input, axis, wrapped(input, axis, reshape(start, ())) + arange(as_size(length))).view_of(
            input
        )
    start = from_end(as_size(start), size)
    if all(isinstance(v, int) for v in (start, length, size)) and not 0 <= start <= start + length <= size:
        raise ShapeError(f"{length} elements from {start} don't fit dim {dim} of a tensor of shape {input.shape}")
    starts, lengths = [0] * input.ndim, list(input.shape)
    starts[axis], lengths[axis] = start, as_size(length)
    return along(input, axis, start, lengths[axis]).view_of(
        input, lambda x: along(x, axis, start, lengths[axis]), lambda x, part: pasted(x, part, starts, lengths)
    )


def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`, of one size or of each size in a list. Their number must be static."""
    size, sections = tensor.size(dim), split_size_or_sections
    if not isinstance(sections, Sequence):
        if isinstance(sections, int) and sections < 1:
            raise ArgumentError(f"split's size must be positive, but got {sections}")
        count = max(int(-(-size // sections)), 1)
        sections = [sections] * (count - 1) + [size - sections * (count - 1)]
    if differ(sum(sections), size):
        raise ShapeError(f"split's sizes {list(sections)} don't add up to dim {dim} of the shape {tensor.shape}")
    starts = itertools.accumulate(sections, initial=0)
    return disjoint([narrow(tensor, dim, start, length) for start, length in zip(starts, sections)])


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Up to `chunks` views along `dim`, of equal size but for the last. Their number must be static."""
    if chunks < 1:
        raise ArgumentError(f"chunks must be positive, but got {chunks}")
    return split(input, sym_max((input.size(dim) + (chunks - 1)) // chunks, 1), dim)


def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: so many of nearly equal size, or those between the given indices."""
    axis, cuts = axis_of(input, dim), indices_or_sections
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, Sequence):
        ends = itertools.pairwise([None, *cuts, None])
        return tuple(getitem(input, (slice(None),) * axis + (slice(*pair),)) for pair in ends)
    if cuts < 1:
        raise ArgumentError(f"tensor_split needs at least 1 section, but got {cuts}")
    return split(input, [(input.size(dim) + (cuts - 1 - index)) // cuts for index in range(cuts)], axis)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, whose size must be static."""
    return disjoint([select(input, dim, index) for index in range(input.size(dim))])


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` along an axis, `step` apart, each in a new last axis."""
    axis = axis_of(input, dimension)
    if not input.ndim:
        return unfold(unsqueeze(input, 0), 0, size, step)[0]
    count = (input.shape[axis] - size) // max(step, 1) + 1
    if step < 1 or size < 0 or (isinstance(count, int) and count < 1):
        raise ShapeError(f"windows of {size} with step {step} don't fit dim {dimension} of the shape {input.shape}")
    windows = take_along(input, axis, unsqueeze(arange(count) * step, 1) + arange(size))
    return movedim(windows, axis + 1, -1).view_of(input, lambda x: unfold(x, dimension, size, step))


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal over `dim1` and `dim2`, as the last axis. `offset` moves it up."""
    pair = movedim(input, (dim1, dim2), (-2, -1))
    pair = pair[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = pair.shape[-2:]
    result = along(flatten(pair, -2), input.ndim - 2, 0, sym_min(rows, columns), columns + 1)
    return result.view_of(input, lambda x: diagonal(x, offset, dim1, dim2))


def flip(input: Tensor, *axes: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """The tensor reversed along the given axes."""
    given: Any = dims if dims is not None else axes[0] if len(axes) == 1 else axes
    flipped = [axis for axis in axes_of(input, given) if input.value.dims[axis]]  # an empty one has no last element
    starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(input.shape)]
    steps = [-1 if axis in flipped else 1 for axis in range(input.ndim)]
    return strided(input, starts, input.shape, steps) if flipped else Tensor(input.value)


def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """The tensor shifted along `dims`, wrapping around. With no `dims`, it is shifted as if flattened."""
    if dims is None:
        return reshape(roll(flatten(input), shifts, 0), input.shape)
    shifts, dims = (list(v) if isinstance(v, Sequence) else [v] for v in (shifts, dims))
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll needs a shift for each dim, but got {shifts} and {dims}")
    x = Tensor(input.value)
    for shift, dim in zip(shifts, dims):
        axis = axis_of(x, dim)
        size = x.shape[axis] if x.ndim else 1
        start = -as_size(shift) % sym_max(size, 1)
        if isinstance(start, SymInt):
            x = along(x, axis, start, size, 1, "WRAP")
        elif start:
            x = cat([along(x, axis, start, size - start), along(x, axis, 0, start)], axis)
    return x
