"""`x[...]`, `x[...] = y`, and the functions that select parts of a tensor."""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..backend import trt
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..expr import sym_max, sym_min
from ..graph import SymInt, Tensor
from .base import as_operand, as_size, axes_of, axis_of, constant, differ, network_of, refuses, same
from .casts import cast, moving, raw_as
from .creation import arange, full
from .elementwise import where
from .shapes import along, cat, expand, flatten, permute, reshape, strided, with_rank


def _from_end(index: Any, size: Any) -> Any:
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
        return sym_min(sym_max(_from_end(as_size(given), size), 0), size)

    start, stop = bound(key.start, 0), bound(key.stop, size)
    if same(start, 0) and same(step, 1):
        return 0, stop, 1
    return start, sym_max((stop - start + (step - 1)) // step, 0), step


def _position(index: Any, x: Tensor, axis: int) -> Any:
    size = x.shape[axis]
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise ShapeError(f"index {index} is out of range for dim {axis} of a tensor of shape {x.shape}")
    return _from_end(index, size)


def _parse(x: Tensor, key: Any) -> list[Any]:
    """The key as None, slices, sizes and index tensors, with an entry for every axis."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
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
            items += [constant(part, index) for part in index.value.array.nonzero()]
        else:
            raise UnsupportedError("indexing by a mask gives a data-dependent shape; use where, masked_fill or topk")
    free = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    if free < 0 or len(dots) > 1:
        raise ShapeError(f"too many indices for a tensor of shape {x.shape}")
    place = dots[0] if dots else len(items)
    return [*items[:place], *[slice(None)] * free, *items[place + 1 :]]


def getitem(x: Tensor, key: Any) -> Tensor:
    spans: list[tuple[Any, Any, Any]] = []
    shape: list[Any] = []
    indices: dict[int, Tensor] = {}
    for item in _parse(x, key):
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
    part = Tensor(reshape(part, shape).value if len(shape) != x.ndim or _has_none(key) else part.value)
    return _take(part, indices) if indices else part.view_of(x, key)


def _has_none(key: Any) -> bool:
    return any(item is None for item in (key if isinstance(key, tuple) else (key,)))


def _wrapped(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Indices made non-negative."""
    size = x.shape[axis]
    if index.is_constant and isinstance(size, int):
        array = index.value.array.astype(np.int64)
        if array.size and not -size <= array.min() <= array.max() < size:
            raise ShapeError(f"an index is out of range for dim {axis} of a tensor of shape {x.shape}")
        return constant(array % max(size, 1), index)
    index = cast(index, dtypes.int64)
    return where(index < 0, index + size, index)


def _take(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Advanced indexing: the indexed axes are merged into one, which one gather reads."""
    axes = list(indices)
    flat = _wrapped(x, axes[0], indices[axes[0]])
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + _wrapped(x, axis, indices[axis])
    first = axes[0]
    if axes[-1] - first >= len(axes):  # as in numpy, separated indices put their axes in front
        x, first = permute(x, axes + [axis for axis in range(x.ndim) if axis not in axes]), 0
    return take_along(flatten(x, first, first + len(axes) - 1), first, flat)


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Replaces an axis with the axes of `index`, whose entries are non-negative."""
    if index.is_floating_point():
        raise ArgumentError(f"an index must hold integers, but got {index.dtype.name}; call .long() first")
    network = network_of(x, index)
    if network is None:
        return constant(x.value.array.take(_wrapped(x, axis, index).value.array, axis), x, index)
    if x.is_constant:
        x = network.constant(x, network.dtype if x.dtype == dtypes.float32 else None)
    raw = raw_as(network, index, dtypes.int32 if index.dtype == dtypes.int32 else dtypes.int64)
    return moving(x, lambda x: network.emit("gather", x.raw, raw, axis))


def setitem(x: Tensor, key: Any, value: Any) -> None:
    x.accept(value, key)
    source = as_operand(value)
    source = source if source.is_floating_point() and x.is_floating_point() else cast(source, x.dtype)
    if isinstance(key, Tensor) and key.dtype == dtypes.bool_ and not source.ndim:
        result = where(reshape(key, [*key.shape, *[1] * (x.ndim - key.ndim)]), source, x)
    else:
        result = _stored(x, key, source)
    x.write(result if x.is_constant and result.is_floating_point() else cast(result, x.dtype))


def _stored(x: Tensor, key: Any, source: Tensor) -> Tensor:
    items = _parse(x, key)
    if any(isinstance(item, Tensor) for item in items):
        return _scattered(x, key, source)
    source = _fitted(source, getitem(x, key).shape)
    spans = [
        _span(item, size) if isinstance(item, slice) else (_position(item, x, axis), 1, 1)
        for axis, (item, size) in enumerate(zip((item for item in items if item is not None), x.shape))
    ]
    if not all(same(step, 1) for _, _, step in spans):
        return _scattered(x, key, source)
    return _pasted(x, reshape(source, [length for _, length, _ in spans]), [start for start, _, _ in spans], 0)


def _fitted(source: Tensor, shape: Sequence[Any]) -> Tensor:
    extra = source.ndim - len(shape)
    return expand(reshape(source, source.shape[extra:]) if extra > 0 else source, shape)


def _pasted(x: Tensor, block: Tensor, starts: Sequence[Any], axis: int) -> Tensor:
    """`x` with a block written at `starts`, by concatenation, which TensorRT fuses better than a scatter."""
    if axis == x.ndim:
        return block
    start, length, size = starts[axis], block.shape[axis], x.shape[axis]
    if same(start, 0) and same(length, size):
        return _pasted(x, block, starts, axis + 1)
    parts = [_pasted(along(x, axis, start, length), block, starts, axis + 1)]
    if not same(start, 0):
        parts.insert(0, along(x, axis, 0, start))
    if not same(start + length, size):
        parts.append(along(x, axis, start + length, size - start - length))
    return cat(parts, axis)


def _scattered(x: Tensor, key: Any, source: Tensor) -> Tensor:
    places = getitem(reshape(arange(x.numel()), x.shape), key)
    return reshape(scatter(flatten(x), 0, flatten(places), flatten(_fitted(source, places.shape))), x.shape)


def scatter(input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None) -> Tensor:
    axis, source = axis_of(input, dim), as_operand(value if src is None else src)
    if index.ndim != input.ndim or source.ndim not in (0, input.ndim):
        raise ShapeError(f"scatter needs equal ranks, but got {input.shape}, {index.shape} and {source.shape}")
    source = _cropped(source, index.shape) if source.ndim else full(index.shape, source, dtype=input.dtype)
    network = network_of(input, index, source)
    if network is None:
        array = input.value.array.copy()
        places = list(np.indices(index.shape, sparse=True))
        places[axis] = _wrapped(input, axis, index).value.array
        array[tuple(places)] = source.value.array
        return constant(array, input, index, source)
    work = dtypes.int32 if input.dtype.itemsize == 1 else input.dtype
    raws = raw_as(network, input, work), raw_as(network, index, dtypes.int64), raw_as(network, source, work)
    return cast(network.emit("scatter", *raws, trt.ScatterMode.ELEMENT, axis=axis), input.dtype)


def _cropped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    if any(differ(want, have) and want > have for want, have in zip(shape, x.shape)):
        raise ShapeError(f"an index of shape {tuple(shape)} doesn't fit a tensor of shape {x.shape}")
    return x if all(map(same, shape, x.shape)) else strided(x, [0] * x.ndim, shape, [1] * x.ndim)


@refuses("sparse_grad")
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    axis, index = axis_of(input, dim), as_operand(index)
    if index.ndim != input.ndim or index.is_floating_point():
        raise ShapeError(f"gather on {input} needs an integer index of the same rank, but got {index}")
    x = _cropped(input, [input.shape[a] if a == axis else size for a, size in enumerate(index.shape)])
    network = network_of(x, index)
    if network is None:
        return constant(np.take_along_axis(x.value.array, _wrapped(x, axis, index).value.array, axis), x, index)
    raw = raw_as(network, index, dtypes.int64)
    x = network.constant(x) if x.is_constant else x
    return moving(x, lambda x: network.emit("gather_v2", x.raw, raw, trt.GatherMode.ELEMENT, axis=axis))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise ShapeError(f"index_select takes a 1-D index, but got the shape {index.shape}")
    return take_along(input, axis_of(input, dim), with_rank(index, 1))


@refuses("max_norm")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The other arguments bear only on gradients."""
    return take_along(as_operand(weight), 0, as_operand(input))


def select(input: Tensor, dim: int, index: Any) -> Tensor:
    return getitem(input, (slice(None),) * axis_of(input, dim) + (index,))


def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    axis = axis_of(input, dim)
    size = input.shape[axis]
    start = _from_end(as_size(start), size)
    if all(isinstance(v, int) for v in (start, length, size)) and not 0 <= start <= start + length <= size:
        raise ShapeError(f"{length} elements from {start} don't fit dim {dim} of a tensor of shape {input.shape}")
    return along(input, axis, start, as_size(length)).view_of(input)


def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    size, sections = tensor.shape[axis_of(tensor, dim)], split_size_or_sections
    if not isinstance(sections, Sequence):
        if isinstance(sections, int) and sections < 1:
            raise ArgumentError(f"split's size must be positive, but got {sections}")
        count = max(int(-(-size // sections)), 1)
        sections = [sections] * (count - 1) + [size - sections * (count - 1)]
    if differ(sum(sections), size):
        raise ShapeError(f"split's sizes {list(sections)} don't add up to dim {dim} of the shape {tensor.shape}")
    starts = itertools.accumulate(sections, initial=0)
    return tuple(narrow(tensor, dim, start, length) for start, length in zip(starts, sections))


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks < 1:
        raise ArgumentError(f"chunks must be positive, but got {chunks}")
    return split(input, sym_max((input.shape[axis_of(input, dim)] + (chunks - 1)) // chunks, 1), dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, index) for index in range(input.shape[axis_of(input, dim)]))


def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    given = dims if dims is not None else axes[0] if len(axes) == 1 else axes
    flipped = axes_of(input, given)
    starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(input.shape)]
    steps = [-1 if axis in flipped else 1 for axis in range(input.ndim)]
    return strided(input, starts, input.shape, steps) if flipped else Tensor(input.value)


def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if dims is None:
        return reshape(roll(flatten(input), shifts, 0), input.shape)
    shifts, dims = (list(v) if isinstance(v, Sequence) else [v] for v in (shifts, dims))
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll needs a shift for each dim, but got {shifts} and {dims}")
    x = Tensor(input.value)
    for shift, dim in zip(shifts, dims):
        axis = axis_of(x, dim)
        size = x.shape[axis]
        start = -shift % size
        if isinstance(start, SymInt):
            x = along(x, axis, start, size, 1, "WRAP")
        elif start:
            x = cat([along(x, axis, start, size - start), along(x, axis, 0, start)], axis)
    return x
