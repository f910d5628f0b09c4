"""Adding and copying into a tensor by index.

TensorRT's scatter only overwrites, and a product with a one-hot matrix would round to TF32 and spread every NaN. So
a small sum compares each index with each place, and a large one sorts the indices and adds up the runs of equal ones.
"""

import math
from typing import Any

from ..core import dtypes
from ..core.expr import sym_max
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.sizes import Int
from .base import as_operand, axis_of, differ, network_of, same
from .bounds import bits, largest
from .casts import cast, exactly, result_type
from .creation import arange, full
from .elementwise import clamp, scalar_as, where
from .gathering import check_places, cropped, scatter, take_along
from .indexing import as_written
from .padding import pad
from .reductions import cumsum, sum
from .scans import doublings, shifted
from .shapes import along, expand, flatten, movedim, on_axis, reshape, unexpanded, unsqueeze, with_rank

COMPARISONS = 2**24  # the most elements for which every index meets every place


def _order(keys: Tensor, positions: Tensor, highest: Int) -> Tensor:
    """The stable order of keys from 0 to `highest`, by a radix sort, since TopK is limited to 3840."""
    count, unit = positions.shape[0], 2 ** bits(positions.shape[0])
    packed, last = reshape(keys * unit + positions, count), as_operand(count - 1)  # so that one scatter moves both
    for power in range(bits(highest)):
        bit = packed // (unit * 2**power) % 2
        ones = cumsum(bit, 0)
        places = where(bit == 0, positions - ones, ones + (last - sum(bit)))
        packed = scatter(positions, 0, places, packed)
    return packed % unit


def _by_sorting(index: Tensor, source: Tensor, size: Int) -> Tensor:
    lines, length, width = source.shape
    network, count, spare = network_of(index), lines * length, size * lines
    positions, index = exactly(network, arange(count)), flatten(index)
    index = where((index < 0) | (index > size), size, index)
    order = _order(index, positions, size)
    keys = take_along(index * lines + positions // length, 0, order)
    totals = take_along(reshape(source, [count, width]), 0, order)
    for distance in doublings(length):
        joins = shifted(keys, 0, distance, -1) == keys
        if joins.is_constant and not joins.value.array.any():
            break
        totals = totals + where(unsqueeze(joins, 1), shifted(totals, 0, distance, 0), 0)
        totals = reshape(totals, [count, width])  # RTX's proofs about dynamic sizes would otherwise double each time
    # A run's total is at its end. Every other position is written to a spare place of its own.
    places = where((shifted(keys, 0, -1, -1) == keys) | (keys >= spare), positions + spare, keys)
    ends = along(scatter(expand(exactly(network, full((), -1)), spare + count), 0, places, positions), 0, 0, spare)
    sums = where(unsqueeze(ends < 0, 1), 0, take_along(totals, 0, clamp(ends, min=0)))
    return reshape(sums, [size, lines, width]).transpose(0, 1)


def _sums(index: Tensor, source: Tensor, size: Int) -> Tensor:
    """Adds (lines, length, width) values into (lines, size, width), by an index of (lines, length)."""
    index = cast(index, dtypes.int64)
    if largest(source.numel() * size) > COMPARISONS:
        return _by_sorting(index, source, size)
    hits = unsqueeze(index, 1) == unsqueeze(arange(size), 1)
    return sum(where(unsqueeze(hits, 3), unsqueeze(source, 1), 0), 2)


def _slice_sums(axis: int, index: Tensor, source: Tensor, size: Int) -> Tensor:
    """The sums of whole slices along an axis, by a 1-D index."""
    slices = movedim(source, axis, 0)
    length, *others = slices.shape
    sums = _sums(reshape(index, [1, length]), reshape(slices, [1, length, math.prod(others)]), size)
    return movedim(reshape(sums, [size, *others]), 0, axis)


def _element_sums(axis: int, index: Tensor, source: Tensor, size: Int) -> Tensor:
    """The sums along an axis, by an index for each element."""
    line = unexpanded(index)
    if all(same(each, 1) for other, each in enumerate(line.shape) if other != axis):  # as graph networks write it
        return _slice_sums(axis, expand(flatten(line), index.shape[axis]), source, size)
    index, source = movedim(index, axis, -1), movedim(source, axis, -1)
    *others, length = index.shape
    lines = math.prod(others)
    sums = _sums(reshape(index, [lines, length]), reshape(source, [lines, length, 1]), size)
    return movedim(reshape(sums, [*others, size]), -1, axis)


def _check_types(name: str, x: Tensor, source: Tensor) -> None:
    """Floats may differ, since a 16-bit network mixes them where its float32 model doesn't."""
    if x.dtype != source.dtype and not (x.is_floating_point() and source.is_floating_point()):
        raise ArgumentError(f"{name} can't put {source.dtype.name} values into a tensor of {x.dtype.name}")


def _wide(x: Tensor, *others: Tensor) -> Tensor:
    return exactly(network_of(*others), x, dtypes.float32 if x.is_floating_point() else dtypes.int64)


def _added(x: Tensor, source: Tensor, sums: Tensor) -> Tensor:
    total = reshape(_wide(x, sums) + sums, x.shape)
    return Tensor(as_written(x, cast(total, result_type([x, source]) if x.is_constant else x.dtype)).value)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with `src` added at the places along `dim` that `index` gives. Equal indices add up."""
    axis = axis_of(input, dim)
    _check_types("scatter_add", input, src)
    if 0 in index.value.dims:
        return Tensor(input.value)
    x, index, source = (with_rank(each, max(each.ndim, 1)) for each in (input, index, src))
    if not x.ndim == index.ndim == source.ndim:
        raise ShapeError(f"scatter_add needs equal ranks, but got {input.shape}, {index.shape} and {src.shape}")
    check_places("scatter_add", index, x.shape[axis])
    if any(differ(a, b) and a > b for other, (a, b) in enumerate(zip(index.shape, x.shape)) if other != axis):
        raise ShapeError(f"an index of shape {index.shape} doesn't fit a tensor of shape {x.shape}")
    sums = _element_sums(axis, index, cropped(_wide(source, index, x), index.shape), x.shape[axis])
    gaps = [0 if same(have, want) else want - have for have, want in zip(sums.shape, x.shape)]
    return _added(input, src, pad(sums, [width for gap in gaps[::-1] for width in (0, gap)]))


def _slices(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, int, Tensor, Tensor]:
    """The checked arguments of an operation on whole slices, each with at least one axis."""
    axis = axis_of(input, dim)
    _check_types(name, input, source)
    x, index, source = (with_rank(each, max(each.ndim, 1)) for each in (input, index, source))
    if index.ndim > 1:
        raise ShapeError(f"{name} takes a 1-D index, but got the shape {index.shape}")
    wanted = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    if source.ndim != x.ndim or any(map(differ, source.shape, wanted)):
        raise ShapeError(f"{name} needs a source of shape {wanted}, but got {source.shape}")
    check_places(name, index, x.shape[axis])
    return x, axis, index, source


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """`input` with `alpha * source` added to the slices along `dim` that `index` lists. Equal indices add up."""
    x, axis, index, slices = _slices("index_add", input, dim, index, source)
    if 0 in slices.value.dims:
        return Tensor(input.value)
    values, alpha = _wide(slices, index, x), scalar_as(x.dtype, alpha)
    return _added(input, source, _slice_sums(axis, index, values if same(alpha, 1) else values * alpha, x.shape[axis]))


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input` with `source` in the slices along `dim` that `index` lists. Of equal indices, any one is kept."""
    x, axis, index, slices = _slices("index_copy", input, dim, index, source)
    if 0 in slices.value.dims:
        return Tensor(input.value)
    places = expand(on_axis(index, x, axis), slices.shape)
    x = cast(x, result_type([x, slices])) if x.is_constant else x
    size = x.shape[axis]
    if largest(excess := sym_max(index.shape[0] - size, 0)):  # RTX refuses more indices than places
        x = along(scatter(pad(x, [0, 0] * (x.ndim - axis - 1) + [0, excess]), axis, places, slices), axis, 0, size)
    else:
        x = scatter(x, axis, places, slices)
    return Tensor(reshape(x, input.shape).value)
