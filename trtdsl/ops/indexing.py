"""`x[...]` and `x[...] = y`, by torch's rules."""

import numbers
from collections.abc import Sequence
from typing import Any

from ..core import dtypes
from ..core.expr import sym_max, sym_min
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import SymInt, Tensor
from .base import as_operand, as_size, constant, differ, same
from .casts import cast
from .creation import arange
from .elementwise import where
from .gathering import scatter, take_along, wrapped
from .shapes import along, cat, expand, flatten, permute, reshape, strided


def from_end(index: Any, size: Any) -> Any:
    """A negative index counted from the end. A dynamic one is decided in the network."""
    if isinstance(index, SymInt):
        return index - sym_max(sym_min(index, 0), -1) * size
    return index + size if index < 0 else index


def _span(key: slice, size: Any) -> tuple[Any, Any, Any]:
    """A slice's start, length and step, by Python's rules."""
    step = 1 if key.step is None else as_size(key.step)
    if isinstance(step, int) and step < 1:
        raise ArgumentError(f"a slice's step must be positive, but got {step}; use flip() to reverse")

    def bound(given: Any, default: Any) -> Any:
        if given is None or same(given, default):
            return default
        return sym_min(sym_max(from_end(as_size(given), size), 0), size)

    start, stop = bound(key.start, 0), bound(key.stop, size)
    if same(start, 0) and same(step, 1):
        return 0, stop, 1
    return start, sym_max((stop - start + (step - 1)) // step, 0), step


def _position(index: Any, x: Tensor, axis: int) -> Any:
    size = x.shape[axis]
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise ShapeError(f"index {index} is out of range for dim {axis} of a tensor of shape {x.shape}")
    return from_end(index, size)


def _has_an_entry_per_axis(key: Any) -> bool:
    """torch reads a short list as a tuple, unless it holds only numbers: `x[[rows, columns]]` is `x[rows, columns]`."""
    short_list = isinstance(key, list) and len(key) < 32
    return isinstance(key, tuple) or (short_list and not all(isinstance(n, numbers.Number | SymInt) for n in key))


def _parse(x: Tensor, key: Any) -> list[Any]:
    """The key as None, slices, sizes and index tensors, with an entry for every axis."""
    items: list[Any] = []
    masks: list[tuple[int, Tensor]] = []
    for item in key if _has_an_entry_per_axis(key) else (key,):
        if isinstance(item, bool | float):
            raise ArgumentError(f"a tensor can't be indexed by {item!r}")
        if item is None or item is Ellipsis or isinstance(item, slice | SymInt | numbers.Integral):
            items.append(int(item) if isinstance(item, numbers.Integral) else item)
            continue
        index = as_operand(item)
        if index.is_floating_point() and index.value.dims != (0,):
            raise ArgumentError(f"an index must hold integers, but got {index.dtype.name}; call .long() first")
        if index.dtype != dtypes.bool_:
            items.append(index.item() if index.is_constant and not index.ndim else index)
        elif index.is_constant:
            masks.append((len(items), index))
            items += [constant(part, index) for part in index.value.array.nonzero()]
        else:
            raise UnsupportedError("indexing by a mask gives a data-dependent shape; use where, masked_fill or topk")
    free = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    if free < 0 or len(dots) > 1:
        raise ShapeError(f"too many indices for a tensor of shape {x.shape}")
    place = dots[0] if dots else len(items)
    for at, mask in masks:
        axis = sum(item is not None and item is not Ellipsis for item in items[:at]) + (free if at > place else 0)
        if any(map(differ, mask.shape, x.shape[axis:])):
            raise ShapeError(f"a mask of shape {mask.shape} doesn't fit dim {axis} of a tensor of shape {x.shape}")
    return [*items[:place], *[slice(None)] * free, *items[place + 1 :]]


def getitem(x: Tensor, key: Any) -> Tensor:
    items = _parse(x, key)
    if any(isinstance(item, Tensor) for item in items):
        return Tensor(_read(x, items).value)
    return _read(x, items).view_of(x, lambda x: _read(x, items), lambda x, part: _stored(x, items, part), key)


def _read(x: Tensor, items: list[Any]) -> Tensor:
    spans: list[tuple[Any, Any, Any]] = []
    shape: list[Any] = []
    indices: dict[int, Tensor] = {}
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, int | SymInt):
            spans.append((_position(item, x, len(spans)), 1, 1))
        else:
            if isinstance(item, Tensor):
                indices[len(shape)] = item
            spans.append(_span(item if isinstance(item, slice) else slice(None), x.shape[len(spans)]))
            shape.append(spans[-1][1])
    whole = all(same(start, 0) and same(n, size) and same(step, 1) for (start, n, step), size in zip(spans, x.shape))
    part = x if whole else strided(x, *zip(*spans))  # type: ignore[arg-type]
    part = reshape(part, shape) if len(shape) != x.ndim or any(item is None for item in items) else part
    return _take(part, indices) if indices else part


def _take(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Advanced indexing: the indexed axes are merged into one, which one gather reads."""
    axes = list(indices)
    flat = wrapped(x, axes[0], indices[axes[0]])
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + wrapped(x, axis, indices[axis])
    first = axes[0]
    if axes[-1] - first >= len(axes):  # as in numpy, separated indices put their axes in front
        x, first = permute(x, axes + [axis for axis in range(x.ndim) if axis not in axes]), 0
    return take_along(flatten(x, first, first + len(axes) - 1), first, flat)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    source = as_operand(value)
    if source.is_view(x, key):  # the end of `x[key] += y`, which is already stored
        return
    source = source if source.is_floating_point() and x.is_floating_point() else cast(source, x.dtype)
    if isinstance(key, Tensor) and key.dtype == dtypes.bool_ and not source.ndim:
        if key.ndim > x.ndim or any(map(differ, key.shape, x.shape)):
            raise ShapeError(f"a mask of shape {key.shape} doesn't fit a tensor of shape {x.shape}")
        x.write(as_written(x, where(reshape(key, [*key.shape, *[1] * (x.ndim - key.ndim)]), source, x)))
    else:
        x.write(_stored(x, _parse(x, key), source))


def as_written(x: Tensor, result: Tensor) -> Tensor:
    """A result in the type that `x` keeps. A float32 constant takes the network's precision, as weights do."""
    joins = x.is_constant and x.dtype == dtypes.float32 and not result.is_constant
    return result if joins and result.dtype == result.network.dtype else cast(result, x.dtype)


def _stored(x: Tensor, items: list[Any], source: Tensor) -> Tensor:
    if any(isinstance(item, Tensor) for item in items):
        return _scattered(x, items, source)
    spans = [
        _span(item, size) if isinstance(item, slice) else (_position(item, x, axis), 1, 1)
        for axis, (item, size) in enumerate(zip((item for item in items if item is not None), x.shape))
    ]
    if not all(same(step, 1) for _, _, step in spans):
        return _scattered(x, items, source)
    lengths = [length for _, length, _ in spans]
    block = reshape(_fitted(source, _read(x, items).shape), lengths)
    return pasted(x, block, [start for start, _, _ in spans], lengths)


def _fitted(source: Tensor, shape: Sequence[Any]) -> Tensor:
    extra = source.ndim - len(shape)
    return expand(reshape(source, source.shape[extra:]) if extra > 0 else source, shape)


def pasted(x: Tensor, block: Tensor, starts: Sequence[Any], lengths: Sequence[Any]) -> Tensor:
    """`x` with a block written at `starts`, by concatenation, which TensorRT fuses better than a scatter."""
    axes = [axis for axis, size in enumerate(x.shape) if not (same(starts[axis], 0) and same(lengths[axis], size))]

    def paste(outer: Tensor, axes: list[int]) -> Tensor:
        if not axes:
            return block
        axis = axes[0]
        start, end, size = starts[axis], starts[axis] + lengths[axis], x.shape[axis]
        before = [] if same(start, 0) else [along(outer, axis, 0, start)]
        after = [] if same(end, size) else [along(outer, axis, end, size - end)]
        inner = paste(along(outer, axis, start, lengths[axis]), axes[1:]) if axes[1:] else block
        return cat([*before, inner, *after], axis)

    return as_written(x, paste(x, axes))


def _scattered(x: Tensor, items: list[Any], source: Tensor) -> Tensor:
    places = _read(reshape(arange(x.numel()), x.shape), items)
    return reshape(scatter(flatten(x), 0, flatten(places), flatten(_fitted(source, places.shape))), x.shape)
