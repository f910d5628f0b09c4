"""Where the largest values of windows lie, and putting values back there. TensorRT's pooling gives no indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.expr import sym_max
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.sizes import Sizes
from . import unary
from .base import differ, per_axis, size_list
from .casts import cast
from .creation import arange, full
from .elementwise import clamp, where
from .gathering import check_places, scatter, take_along
from .public import Ranked, ranked
from .reductions import amax, amin, cumsum
from .shapes import along, expand, flatten, reshape, unsqueeze


def locate(x: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's largest value and its index in the flattened spatial axes: the first of equals, or the last NaN.

    `windows` has a matrix for each spatial axis, with a row of positions for each window. A row may repeat some.
    """
    values, index, step = x, None, 1
    for axis, places in zip(range(x.ndim)[::-1], windows[::-1]):
        taps = take_along(values, axis, places)
        offsets = cast(reshape(places * step, [*places.shape, *[1] * (x.ndim - axis - 1)]), dtypes.int32)
        candidates = offsets if index is None else offsets + take_along(index, axis, places)
        step = step * x.shape[axis]
        top = amax(taps, axis + 1, True)
        index, values = amin(where(taps < top, step - 1, candidates), axis + 1), flatten(top, axis, axis + 1)
        if x.is_floating_point():
            last_nan = amax(where(unary.isnan(taps), candidates, -1), axis + 1)
            index, values = where(last_nan < 0, index, last_nan), where(last_nan < 0, values, math.nan)
    assert index is not None
    return Tensor(values.value), cast(index, dtypes.int64)


def locate_sliding(x: Tensor, axes: Sequence[Sequence[Any]]) -> tuple[Tensor, Tensor]:
    """`locate`, given a count of windows, a kernel size, a stride, a padding and a dilation for each spatial axis."""
    windows, firsts = [], []
    for size, (count, taps, step, margin, gap) in zip(x.shape[-len(axes) :], axes):
        starts = unsqueeze(arange(count) * step - margin, 1)
        places, first = starts + arange(taps) * gap, where(starts < 0, starts % gap, starts)
        windows.append(clamp(where((places < 0) | (places >= size), first, places), max=size - 1))
        firsts.append(first)
    values, index = locate(x, windows)
    if not any(margin and gap > 1 for *_, margin, gap in axes):
        return values, index
    # A dilated window can step over a short axis and hold only padding. torch then gives the index of its start.
    start, empty = full((), 0), full((), False)
    for later, (size, first) in enumerate(zip(x.shape[-len(axes) :], firsts), 1 - len(axes)):
        first = reshape(first, [-1] + [1] * -later)
        start, empty = start * size + first, empty | (first >= size)
    lowest = -math.inf if x.is_floating_point() else int(np.iinfo(x.dtype).min)
    return where(empty, lowest, values), where(empty, start, index)


def _output_sizes(name: str, x: Tensor, window: Sequence[Sequence[int]], given: Sizes | None) -> list[Any]:
    rank = len(window[0])
    usual = [(size - 1) * s + (k - 2 * p) for size, k, s, p in zip(x.shape[-rank:], *window)]
    sizes = usual if given is None else size_list([given])
    sizes = sizes[2:] if len(sizes) == rank + 2 else sizes
    if len(sizes) != rank:
        raise ArgumentError(f"{name}'s output_size must have {rank} or {rank + 2} sizes, but got {given}")
    if any(differ(size, near) and abs(size - near) >= s for size, near, s in zip(sizes, usual, window[1])):
        raise ShapeError(f"{name}'s output_size {given} must be less than a stride from {tuple(usual)}")
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise ShapeError(f"{name} would leave nothing of a tensor of shape {x.shape}")
    return sizes


def _overwritten(index: Tensor, counts: Sequence[Any], reaches: Sequence[int]) -> Tensor:
    """Which windows share their index with a later one that they overlap."""
    offsets = full((1,), 0)
    for count, reach in zip(counts, reaches):
        offsets = flatten(unsqueeze(offsets, 1) * count + arange(-reach, reach + 1))
    half, length = math.prod(2 * reach + 1 for reach in reaches) // 2, index.shape[-1]
    own = unsqueeze(arange(length), 1)
    others = clamp(own + along(offsets, 0, half + 1, half), 0, length - 1)
    return ((take_along(index, index.ndim - 1, others) == unsqueeze(index, -1)) & (others > own)).any(-1)


class _Unpooling(Ranked):
    def max_unpool(
        self,
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sizes | None = None,
    ) -> Tensor:
        """Zeros, with `input` at a max pool's `indices`. Where overlapping windows share an index, the last is kept."""
        rank, name = self.rank, f"max_unpool{self.rank}d"
        kernel = per_axis(kernel_size, rank, "kernel_size", 1)
        steps = kernel if stride is None else per_axis(stride, rank, "stride", 1)
        if input.ndim not in (rank + 1, rank + 2):
            raise ShapeError(f"{name} takes {rank + 2} axes, or {rank + 1} unbatched, but got the shape {input.shape}")
        if indices.ndim != input.ndim or any(map(differ, indices.shape, input.shape)):
            raise ShapeError(f"{name} needs indices of its input's shape {input.shape}, but got {indices.shape}")
        sizes = _output_sizes(name, input, [kernel, steps, per_axis(padding, rank, "padding")], output_size)
        planes, area = input.shape[:-rank], math.prod(sizes)
        check_places(name, indices, area)
        index, reaches = flatten(cast(indices, dtypes.int64), -rank), [(k - 1) // s for k, s in zip(kernel, steps)]
        overlaps = any(reaches) and 0 not in input.value.dims
        if overlaps:  # this sum of one term is a kernel of its own, or RTX would inline the pool for each neighbour
            index = reshape(cumsum(unsqueeze(index, -1), -1), index.shape)
        # A scatter's writes race, so all but the last go to a spare place. So does an index that would leave the plane.
        dropped = (index < 0) | (index > area)
        if overlaps:
            dropped = dropped | _overwritten(index, input.shape[-rank:], reaches)
        zero = full((), 0, dtype=input.dtype)
        zero = zero if input.is_constant else input.network.constant(zero)  # or the plan would hold every zero
        room = sym_max(area + 1, index.shape[-1])  # RTX refuses more indices than places
        result = scatter(expand(zero, [*planes, room]), -1, where(dropped, area, index), flatten(input, -rank))
        return Tensor(reshape(along(result, len(planes), 0, area), [*planes, *sizes]).value)


max_unpool1d, max_unpool2d, max_unpool3d = [ranked(_Unpooling(rank).max_unpool) for rank in (1, 2, 3)]
