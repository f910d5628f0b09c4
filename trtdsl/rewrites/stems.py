"""Rewrites of a model's first layers, whose few channels leave the tensor cores nearly empty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import layers, trt
from ..graph import Graph, Tensor
from ..ops.conv_layer import Geometry, Store, convolve_repacked
from ..ops.padding import pad
from ..ops.shapes import along, cat


def _is_stem(x: Tensor, geometry: Geometry) -> bool:
    plain = x.ndim == 4 and geometry.groups == 1 and geometry.dilation == (1, 1) and not geometry.transposed
    return plain and x.shape[1] <= 4


def _is_wide_3x3(weight: np.ndarray) -> bool:
    """With fewer outputs, a 3×3 stem is faster as it is."""
    return weight.shape[1:] == (3, 3, 3) and len(weight) >= 64


def columns_to_depth(
    network: Graph, x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> Callable[[], tuple[Tensor, Store]] | None:
    """A stride-1 3×3 stem, as a 3×1 convolution on each pixel joined with its left and right neighbours."""
    if not _is_stem(x, geometry) or geometry.stride != (1, 1) or not _is_wide_3x3(weight):
        return None

    def repack(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.pad(weight.transpose(0, 3, 1, 2).reshape(-1, 9, 3, 1), [(0, 0), (0, 7), (0, 0), (0, 0)]), bias

    def emit() -> tuple[Tensor, Store]:
        (top, left), (bottom, right), width = geometry.before, geometry.after, geometry.output_sizes(x)[1]
        padded = pad(x, (left, right))
        joined = pad(cat([along(padded, 3, column, width) for column in range(3)], 1), (0, 0, 0, 0, 0, 7))
        return convolve_repacked(joined, weight, bias, Geometry((3, 1), before=(top, 0), after=(bottom, 0)), repack)

    return emit


def space_to_depth(
    network: Graph, x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> Callable[[], tuple[Tensor, Store]] | None:
    """A strided convolution on few channels, as a stride-1 one on blocks of pixels. A patch embedding becomes 1×1."""
    if not _is_stem(x, geometry) or min(geometry.stride) < 2:
        return None
    if min(geometry.kernel) < 4:
        slow = _is_wide_3x3(weight) and geometry.stride == (2, 2)
        return (lambda: _on_blocks(x, weight, bias, geometry)) if slow else None
    even = all(isinstance(size, int) and size % 2 == 0 for size in geometry.output_sizes(x))
    wide = even and geometry.stride == (2, 2) and len(weight) <= 96
    return lambda: (_two_by_two if wide else _on_blocks)(x, weight, bias, geometry)


def _two_by_two(x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry) -> tuple[Tensor, Store]:
    """Computes four neighbouring outputs at once, as four times the channels."""

    def widen(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = [np.pad(weight, [(0, 0), (0, 0), (i, 2 - i), (j, 2 - j)]) for i in (0, 2) for j in (0, 2)]
        return np.concatenate(shifted), np.tile(bias, 4)

    wider = replace(geometry, kernel=tuple(size + 2 for size in geometry.kernel), stride=(4, 4))
    blocks, store = _on_blocks(x, *widen(weight, bias), wider)
    batch, _, rows, columns = blocks.shape
    result = blocks.reshape(batch, 2, 2, len(weight), rows, columns).permute(0, 3, 4, 1, 5, 2)
    result = Tensor(result.reshape(batch, len(weight), 2 * rows, 2 * columns).value)
    x.network.notes[result.value.like.name] = blocks
    return result, lambda weight, bias: store(*widen(weight, bias))


def _on_blocks(x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry) -> tuple[Tensor, Store]:
    margins, kernel, before, after, blocks = [], [], [], [], []
    axes = zip(x.shape[2:], geometry.output_sizes(x), geometry.kernel, geometry.stride, geometry.before)
    for size, outputs, k, s, p in axes:
        front = -p % s  # zeros in front of the kernel align it with the blocks
        span = -(-(k + front) // s)
        needed = outputs + (span - 1 - (p + front) // s)  # blocks read, from the first real one on
        exact = isinstance(size, int) and size % s == 0 and needed >= size // s
        margins.append((front, span * s - k - front))
        kernel.append(span)
        before.append((p + front) // s)
        after.append(needed - size // s if exact else 0)
        blocks.append(size // s if exact else needed)
    (rows, columns), (sh, sw), (batch, given) = blocks, geometry.stride, x.shape[:2]
    # A fourth channel of zeros is cheapest before the shuffle. A patch needs none.
    channels = 4 if given == 3 and (max(kernel) > 1 or given * sh * sw % 16) else given
    depth = channels * sh * sw
    x = pad(x, (0, columns * sw - x.shape[3], 0, rows * sh - x.shape[2], 0, channels - given))
    x = x.reshape(batch, channels, rows, sh, columns, sw).permute(0, 1, 3, 5, 2, 4).reshape(batch, depth, rows, columns)

    def repack(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = np.pad(weight, [(0, 0), (0, channels - given), *margins])
        weight = weight.reshape(-1, channels, kernel[0], sh, kernel[1], sw).transpose(0, 1, 3, 5, 2, 4)
        return np.pad(weight.reshape(-1, depth, *kernel), [(0, 0), (0, -depth % 16), (0, 0), (0, 0)]), bias

    new = Geometry(tuple(kernel), before=tuple(before), after=tuple(after))
    return convolve_repacked(pad(x, (0, 0, 0, 0, 0, -depth % 16)), weight, bias, new, repack)


def pool_in_depth(network: Graph, x: Any, op: Any, window: Any, **settings: Any) -> Callable[[], Tensor] | None:
    """ReLU and a 3×3 stride-2 max pool after a 2×2 stem, as maxima over its channel groups, with no depth-to-space."""
    relu = network.makers.get(x.name)
    geometry = [tuple(settings.get(name, ())) for name in ("stride_nd", "pre_padding", "post_padding")]
    if op != trt.PoolingType.MAX or tuple(window) != (3, 3) or geometry != [(2, 2), (1, 1), (1, 1)] or relu is None:
        return None
    blocks = network.notes.get(relu.get_input(0).name) if layers.kind(relu) == "ACTIVATION" else None
    if blocks is None or relu.type != trt.ActivationType.RELU:
        return None

    def emit() -> Tensor:
        a, b, c, d = blocks.chunk(4, 1)
        left, up = (1, -1, 0, 0), (0, 0, 1, -1)  # the zeros that these shift in are ReLU's floor anyway
        own = a.maximum(b).maximum(c.maximum(d))
        above = pad(c, up).maximum(pad(d, up)).maximum(pad(d, (1, -1, 1, -1)))
        return own.maximum(pad(b, left).maximum(pad(d, left)).maximum(above)).relu()

    return emit
