"""Layers that pick or place elements by index."""

import torch

from ..errors import UnsupportedError
from .layer import Layer, Rule, along, choose


def checked(indices: torch.Tensor, size: int) -> torch.Tensor:
    """Indices counted from the front. They are checked here, since on a GPU a bad one ends the CUDA context."""
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise IndexError(f"index {int(indices[outside][0])} is out of range for an axis of length {size}")
    return torch.where(indices < 0, indices + size, indices).long()


def _reflect(indices: torch.Tensor, size: int) -> torch.Tensor:
    period = max(2 * size - 2, 1)
    return torch.minimum(indices % period, -indices % period)


def _strict(indices: torch.Tensor, size: int) -> torch.Tensor:
    if indices.numel() and (indices.min() < 0 or indices.max() >= size):
        raise IndexError(f"the slice from {int(indices[0])} to {int(indices[-1])} leaves an axis of length {size}")
    return indices


_SAMPLE_MODES: dict[str, Rule] = {
    "STRICT_BOUNDS": _strict,
    "WRAP": lambda indices, size: indices % size,
    "CLAMP": lambda indices, size: indices.clamp(0, size - 1),
    "REFLECT": _reflect,
    # The fill value is appended to the axis.
    "FILL": lambda indices, size: torch.where((indices < 0) | (indices >= size), size, indices),
}


def slice_(
    layer: Layer,
    x: torch.Tensor,
    start: torch.Tensor | None = None,
    shape: torch.Tensor | None = None,
    stride: torch.Tensor | None = None,
    fill: torch.Tensor | None = None,
    axes: torch.Tensor | None = None,
) -> torch.Tensor:
    starts, sizes, strides = (
        layer.integers(name, given) or [] for name, given in (("start", start), ("shape", shape), ("stride", stride))
    )
    dims = layer.integers("axes", axes) or range(len(sizes))
    if min(sizes, default=0) < 0:
        raise ValueError(f"the slice has a negative size, {tuple(sizes)}")
    for axis, first, count, step in zip(dims, starts, sizes, strides, strict=True):
        size = x.shape[axis]
        if 0 in sizes:  # nothing is read, so nothing is out of bounds
            x = x.new_empty(*x.shape[:axis], count, *x.shape[axis:][1:])
        elif step == 1 and 0 <= first <= size - count:
            x = x.narrow(axis, first, count)
        else:
            indices = choose(_SAMPLE_MODES, layer.mode)(first + step * torch.arange(count, device=x.device), size)
            if layer.mode.name == "FILL":
                edge = (*x.shape[:axis], 1, *x.shape[axis:][1:])
                x = torch.cat([x, x.new_full(edge, 0 if fill is None else fill.item())], axis)
            x = x.index_select(axis, indices)
    return x


def _coordinates(x: torch.Tensor, indices: torch.Tensor, batch: int) -> tuple[torch.Tensor, ...]:
    """An index into x from tuples on the last axis of `indices`, after `batch` axes that the two share."""
    leading = [along(torch.arange(x.shape[axis], device=x.device), axis, indices.ndim - 1) for axis in range(batch)]
    return (*leading, *(checked(part, x.shape[batch + axis]) for axis, part in enumerate(indices.unbind(-1))))


def gather(layer: Layer, x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    axis, batch = layer.axis, layer.num_elementwise_dims
    if layer.mode.name == "ND":
        return x[_coordinates(x, indices, batch)]
    indices = checked(indices, x.shape[axis])
    if layer.mode.name == "ELEMENT":
        return x.gather(axis, indices)

    def take(data: torch.Tensor, picks: torch.Tensor, dim: int) -> torch.Tensor:
        shape = (*data.shape[:dim], *picks.shape, *data.shape[dim + 1 :])
        return data.index_select(dim, picks.reshape(-1)).reshape(shape)

    if not batch:
        return take(x, indices, axis)
    (count,) = torch.broadcast_shapes(x.shape[:1], indices.shape[:1])
    return torch.stack([take(x[item % len(x)], indices[item % len(indices)], axis - 1) for item in range(count)])


def scatter(layer: Layer, x: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    if layer.mode.name == "ND":
        return x.index_put(_coordinates(x, indices, 0), updates)
    return x.scatter(layer.axis, checked(indices, x.shape[layer.axis]), updates)


def kv_cache_update(
    layer: Layer, cache: torch.Tensor, update: torch.Tensor, starts: torch.Tensor, lengths: torch.Tensor | None = None
) -> torch.Tensor:
    if lengths is not None:
        raise UnsupportedError("packed updates have no rule")
    places = starts.reshape(-1, 1, 1, 1) + along(torch.arange(update.shape[2], device=cache.device), 2, 4)
    return cache.scatter(2, checked(places, cache.shape[2]).expand(update.shape), update)


def one_hot(layer: Layer, indices: torch.Tensor, values: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
    indices = torch.where(indices < 0, indices + int(depth), indices).unsqueeze(layer.axis)
    classes = along(torch.arange(int(depth), device=indices.device), layer.axis, indices.ndim)
    return torch.where(indices == classes, values[1], values[0])


def reverse_sequence(layer: Layer, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    axis = layer.sequence_axis
    steps = along(torch.arange(x.shape[axis], device=x.device), axis, x.ndim)
    lengths = along(lengths, layer.batch_axis, x.ndim)
    indices = checked(torch.where(steps < lengths, lengths - 1 - steps, steps), x.shape[axis])
    return x.gather(axis, indices.expand(x.shape))


RULES: dict[str, Rule] = {
    "SLICE": slice_,
    "GATHER": gather,
    "SCATTER": scatter,
    "KV_CACHE_UPDATE": kv_cache_update,
    "ONE_HOT": one_hot,
    "NON_ZERO": lambda layer, x: x.nonzero().T,
    "REVERSE_SEQUENCE": reverse_sequence,
}
