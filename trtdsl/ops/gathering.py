"""Reading and writing elements by index tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from .base import as_operand, axis_of, constant, differ, in_network, network_of, refuses, same
from .casts import cast, convert, moving, raw_as
from .creation import full
from .elementwise import where
from .shapes import broadcast_shape, expand, flatten, reshape, strided, with_rank


def wrapped(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Indices made non-negative."""
    size = x.shape[axis]
    if index.is_constant and isinstance(size, int):
        array = index.value.array.astype(np.int64)
        if array.size and not -size <= array.min() <= array.max() < size:
            raise ShapeError(f"an index is out of range for dim {axis} of a tensor of shape {x.shape}")
        return constant(array % max(size, 1), index)
    index = cast(index, dtypes.int64)
    return where(index < 0, index + size, index)


def _check_index(index: Tensor) -> None:
    if index.is_floating_point():
        raise ArgumentError(f"an index must hold integers, but got {index.dtype.name}; call .long() first")


def check_places(name: str, index: Tensor, size: Any) -> None:
    """For an index that can't count from the end. Only a constant's range can be checked."""
    if index.is_floating_point() or index.dtype == dtypes.bool_:
        raise ArgumentError(f"{name}'s index must hold integers, but got {index.dtype.name}; call .long() first")
    if index.is_constant and (array := index.value.array).size:
        for place in int(array.min()), int(array.max()):
            if place < 0 or (isinstance(size, int) and place >= size):
                raise ShapeError(f"{name}'s index {place} is out of range for a size of {size}")


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Replaces an axis with the axes of `index`, whose entries are non-negative."""
    _check_index(index)
    network = network_of(x, index)
    if network is None:
        return constant(x.value.array.take(wrapped(x, axis, index).value.array, axis), x, index)
    x = in_network(network, x)
    raw = raw_as(network, index, dtypes.int32 if index.dtype == dtypes.int32 else dtypes.int64)
    return moving(x, lambda x: network.emit("gather", x.raw, raw, axis))


def scatter(input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None) -> Tensor:
    """`input` with `src`, or `value`, written at the places along `dim` that `index` gives."""
    axis, source = axis_of(input, dim), as_operand(value if src is None else src)
    if 0 in index.value.dims:
        return Tensor(input.value)
    if not input.ndim:
        return Tensor(reshape(scatter(flatten(input), 0, index, source), ()).value)
    index = _as_index(index)
    if index.ndim != input.ndim or source.ndim not in (0, input.ndim):
        raise ShapeError(f"scatter needs equal ranks, but got {input.shape}, {index.shape} and {source.shape}")
    _check_fit(input, [input.shape[a] if a == axis else size for a, size in enumerate(index.shape)])
    source = cropped(source, index.shape) if source.ndim else full(index.shape, source, dtype=input.dtype)
    network = network_of(input, index, source)
    if network is None:
        array = input.value.array.copy()
        places: list[Any] = list(np.indices(index.shape, sparse=True))
        places[axis] = wrapped(input, axis, index).value.array
        array[tuple(places)] = source.value.array
        return constant(array, input, index, source)
    work = dtypes.int32 if input.dtype.itemsize == 1 else input.dtype
    raws = raw_as(network, input, work), raw_as(network, index, dtypes.int64), raw_as(network, source, work)
    return convert(network.emit("scatter", *raws, trt.ScatterMode.ELEMENT, axis=axis), input.dtype)


def _as_index(index: Tensor) -> Tensor:
    """An index tensor with at least one axis."""
    _check_index(index)
    return with_rank(index, max(index.ndim, 1))


def _check_fit(x: Tensor, shape: Sequence[Any]) -> None:
    if any(differ(want, have) and want > have for want, have in zip(shape, x.shape)):
        raise ShapeError(f"an index of shape {tuple(shape)} doesn't fit a tensor of shape {x.shape}")


def cropped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    _check_fit(x, shape)
    return x if all(map(same, shape, x.shape)) else strided(x, [0] * x.ndim, shape, [1] * x.ndim)


@refuses("sparse_grad")
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements at the places along `dim` that `index` gives. A computed index isn't checked for range."""
    axis, index = axis_of(input, dim), as_operand(index)
    if 0 in index.value.dims:
        return full(index.shape, 0, dtype=input.dtype)
    if 0 in (input.ndim, index.ndim) and max(input.ndim, index.ndim) < 2:
        return Tensor(reshape(gather(flatten(input), 0, flatten(index)), index.shape).value)
    if index.ndim != input.ndim or index.is_floating_point():
        raise ShapeError(f"gather on {input} needs an integer index of the same rank, but got {index}")
    x = cropped(input, [input.shape[a] if a == axis else size for a, size in enumerate(index.shape)])
    network = network_of(x, index)
    if network is None:
        return constant(np.take_along_axis(x.value.array, wrapped(x, axis, index).value.array, axis), x, index)
    raw = raw_as(network, index, dtypes.int64)
    x = in_network(network, x)
    return moving(x, lambda x: network.emit("gather_v2", x.raw, raw, trt.GatherMode.ELEMENT, axis=axis))


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other axes broadcast. With no `dim`, both tensors are flattened."""
    if dim is None:
        return gather(flatten(input), 0, flatten(indices))
    axis = axis_of(input, dim)
    if indices.ndim != input.ndim:
        raise ShapeError(f"take_along_dim needs equal ranks, but got the shapes {input.shape} and {indices.shape}")
    others = broadcast_shape(*(full([*x.shape[:axis], 1, *x.shape[axis + 1 :]], False) for x in (input, indices)))
    x, index = (expand(x, [*others[:axis], -1, *others[axis + 1 :]]) for x in (input, indices))
    return gather(x, axis, index)


def sample_windows(x: Tensor, axis: int, places: Tensor, weights: Tensor) -> Tensor:
    """Replaces an axis with weighted sums of its elements. `places` and `weights` have a row for each sum."""
    weights = reshape(weights, [*weights.shape, *[1] * (x.ndim - axis - 1)])
    return cast((cast(take_along(x, axis, places), dtypes.float32) * weights).sum(axis + 1), x.dtype)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a 1-D `index` lists. A computed index isn't checked for range."""
    if index.ndim > 1:
        raise ShapeError(f"index_select takes a 1-D index, but got the shape {index.shape}")
    result = take_along(with_rank(input, max(input.ndim, 1)), axis_of(input, dim), with_rank(index, 1))
    return result if input.ndim else Tensor(reshape(result, ()).value)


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
    """The rows of `weight` that `input` lists. `max_norm` is refused, and the other options have no effect."""
    if not weight.ndim:
        raise ShapeError("embedding takes a weight with a row for each index, but got one with no axes")
    return take_along(as_operand(weight), 0, as_operand(input))
