"""Following elements back through the layers that only move them, so that those layers needn't run.

An index has an array of coordinates for each axis of a tensor. The arrays broadcast to three axes: the samples, the
rows within a sample, and the channels, as a kernel counts them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import layers
from ..graph import Node

Index = list[np.ndarray]
Shape = tuple[int, ...]
ZERO = np.zeros((1, 1, 1), np.int64)
_LARGEST = 2**24  # coordinates in one array


class Lost(Exception):
    """No kernel can take these layers, or read these elements where they lie."""


def require(condition: Any) -> None:
    if not condition:
        raise Lost


def along(size: int, axis: int) -> np.ndarray:
    require(size <= _LARGEST)
    return np.arange(size).reshape([size if each == axis else 1 for each in range(3)])


def everything(shape: Shape, order: Sequence[int]) -> Index:
    """Every element. In `order`, the axis of samples is first and that of channels last, with the rows' between."""
    first, *middle, last = order
    sizes = [shape[axis] for axis in middle]
    found = {first: along(shape[first], 0), last: along(shape[last], 2)}
    found |= dict(zip(middle, _unravel(along(math.prod(sizes), 1), sizes)))
    return [found[axis] for axis in range(len(shape))]


def broadcast(index: Index, shape: Shape) -> Index:
    """The index into an operand of this shape, which is broadcast to the tensor that `index` is for."""
    return [ZERO if size == 1 else each for each, size in zip(index, shape, strict=True)]


def total(terms: Sequence[np.ndarray]) -> np.ndarray:
    if math.prod(np.broadcast_shapes(*(term.shape for term in terms))) > _LARGEST:
        raise Lost
    return sum(terms, ZERO)


def _unravel(flat: np.ndarray, sizes: Sequence[int]) -> Index:
    if len(sizes) == 1:
        return [flat]
    return [_compact(flat // math.prod(sizes[axis + 1 :]) % size) for axis, size in enumerate(sizes)]


def _compact(array: np.ndarray) -> np.ndarray:
    for axis in range(3):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _reshaped(index: Index, shape: Shape, other: Shape) -> Index:
    """Axes that a reshape doesn't mix stay apart, which keeps their arrays small."""
    mine, theirs = ([axis for axis, size in enumerate(each) if size > 1] for each in (shape, other))
    found = [ZERO] * len(other)
    while mine:
        group, targets = [mine.pop(0)], [theirs.pop(0)]
        while gap := math.prod(shape[axis] for axis in group) - math.prod(other[axis] for axis in targets):
            targets.append(theirs.pop(0)) if gap > 0 else group.append(mine.pop(0))
        flat = total([index[axis] * math.prod(shape[a] for a in group if a > axis) for axis in group])
        for axis, coordinates in zip(targets, _unravel(flat, [other[axis] for axis in targets])):
            found[axis] = coordinates
    return found


def step_back(node: Node, index: Index, shape: Shape, source: Shape) -> Index | None:
    """The same elements in a layer's first input, of the shape `source`. None unless it is a layer that moves them."""
    layer: Any = node.layer
    if node.kind == "SHUFFLE":
        first = [layer.first_transpose[axis] for axis in range(len(source))]
        second = np.argsort([layer.second_transpose[axis] for axis in range(len(shape))])
        between = tuple(shape[axis] for axis in second)
        moved = _reshaped([index[axis] for axis in second], between, tuple(source[axis] for axis in first))
        return [moved[axis] for axis in np.argsort(first)]
    if node.kind in ("SQUEEZE", "UNSQUEEZE", "IDENTITY", "CAST") and node.inputs[0].dtype == node.outputs[0].dtype:
        return _reshaped(index, shape, source)
    if node.kind == "SLICE" and _is_plain_slice(node):
        found = [_compact(start + step * each) for start, step, each in zip(layer.start, layer.stride, index)]
        return found if all(each.min() >= 0 and each.max() < size for each, size in zip(found, source)) else None
    if node.kind == "RESIZE" and _repeats(layer) and not any(new % old for new, old in zip(shape, source)):
        return [each // (new // old) for each, new, old in zip(index, shape, source)]
    return None


def _is_plain_slice(node: Node) -> bool:
    """Only its size may be computed."""
    computed = {place for place, raw in enumerate(node.inputs) if raw is not None}
    return computed <= {0, 2} and not layers.settings(node.layer).get("axes")


def _repeats(layer: Any) -> bool:
    names = layer.resize_mode.name, layer.coordinate_transformation.name, layer.nearest_rounding.name
    return names == ("NEAREST", "ASYMMETRIC", "FLOOR") and all(scale == int(scale) for scale in layer.scales)


def separated(terms: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms' sum as a part for each sample, each row and each channel. The first two start at 0."""
    mixed = total([term for term in terms if sum(size > 1 for size in term.shape) > 1])
    corner = mixed[:1, :1, :1]
    parts = [mixed[:, :1, :1] - corner, mixed[:1, :, :1] - corner, mixed[:1, :1, :]]
    if (mixed != parts[0] + parts[1] + parts[2]).any():
        raise Lost
    for term in terms:
        if sum(size > 1 for size in term.shape) < 2:
            axis = int(np.argmax(term.shape))
            parts[axis] = parts[axis] + term
    samples, rows, channels = (part.reshape(-1) for part in parts)
    return samples - samples[0], rows - rows[0], channels + samples[0] + rows[0]
