"""Rewrites of a model's first layers, whose few channels leave the tensor cores nearly empty."""

from dataclasses import replace

import numpy as np

from ...graph import Node, Operation, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.padding import pad
from ...ops.shapes import along, cat
from ..reading import convolution, elements, is_max_pool, measured
from .matching import Match


class DepthToSpace(Operation):
    """Four groups of channels, spread over 2×2 pixels."""


def _stem(view: View, node: Node) -> tuple[Tensor, np.ndarray, np.ndarray, Geometry] | None:
    if not (found := convolution(view, node)):
        return None
    x, _, _, geometry = found
    return found if geometry.groups == 1 and geometry.dilation == (1, 1) and 0 < x.value.dims[1] <= 4 else None


def _is_wide_3x3(weight: np.ndarray) -> bool:
    """With fewer outputs, a 3×3 stem is faster as it is."""
    return weight.shape[1:] == (3, 3, 3) and len(weight) >= 64


def columns_to_depth(view: View, node: Node) -> Match | None:
    """A stride-1 3×3 stem, as a 3×1 convolution on each pixel joined with its left and right neighbours."""
    if not (found := _stem(view, node)):
        return None
    x, weight, bias, geometry = found

    def emit() -> Tensor:
        (top, left), (bottom, right), width = geometry.before, geometry.after, geometry.output_sizes(x)[1]
        padded = pad(x, (left, right))
        joined = pad(cat([along(padded, 3, column, width) for column in range(3)], 1), (0, 0, 0, 0, 0, 7))
        kernel = np.pad(weight.transpose(0, 3, 1, 2).reshape(-1, 9, 3, 1), [(0, 0), (0, 7), (0, 0), (0, 0)])
        return convolve(joined, kernel, bias, Geometry((3, 1), before=(top, 0), after=(bottom, 0)))

    return Match(emit) if geometry.stride == (1, 1) and _is_wide_3x3(weight) else None


def even_channels(view: View, node: Node) -> Match | None:
    """A stem on 1 or 3 channels, with one more of zeros. RTX adds that too, but stores it for every row."""
    if not (found := _stem(view, node)):
        return None
    x, weight, bias, geometry = found
    if x.value.dims[1] % 2 == 0 or x.value.dims[0] == 1 or measured(view, node.inputs[0], elements) < 2**17:
        return None
    wider = np.pad(weight, [(0, 0), (0, 1), (0, 0), (0, 0)])
    return Match(lambda: convolve(pad(x, (0, 0, 0, 0, 0, 1)), wider, bias, geometry))


def space_to_depth(view: View, node: Node) -> Match | None:
    """A strided convolution on few channels, as a stride-1 one on blocks of pixels. A patch embedding becomes 1×1."""
    if not (found := _stem(view, node)):
        return None
    x, weight, _, geometry = found
    if min(geometry.kernel) < 4:
        return Match(lambda: _on_blocks(*found)) if _is_wide_3x3(weight) and geometry.stride == (2, 2) else None
    even = all(isinstance(size, int) and size % 2 == 0 for size in geometry.output_sizes(x))
    wide = even and geometry.stride == (2, 2) and len(weight) <= 96
    return Match(lambda: (_two_by_two if wide else _on_blocks)(*found)) if min(geometry.stride) > 1 else None


def _two_by_two(x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry) -> Tensor:
    """Computes four neighbouring outputs at once, as four times the channels."""
    shifted = [np.pad(weight, [(0, 0), (0, 0), (i, 2 - i), (j, 2 - j)]) for i in (0, 2) for j in (0, 2)]
    wider = replace(geometry, kernel=tuple(size + 2 for size in geometry.kernel), stride=(4, 4))
    blocks = _on_blocks(x, np.concatenate(shifted), np.tile(bias, 4), wider)
    batch, _, rows, columns = blocks.shape
    result = blocks.reshape(batch, 2, 2, len(weight), rows, columns).permute(0, 3, 4, 1, 5, 2)
    result = result.reshape(batch, len(weight), 2 * rows, 2 * columns)
    x.network.operations.append(DepthToSpace([blocks.value], result.value))
    return result


def _on_blocks(x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry) -> Tensor:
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
    weight = np.pad(weight, [(0, 0), (0, channels - given), *margins])
    weight = weight.reshape(-1, channels, kernel[0], sh, kernel[1], sw).transpose(0, 1, 3, 5, 2, 4)
    weight = np.pad(weight.reshape(-1, depth, *kernel), [(0, 0), (0, -depth % 16), (0, 0), (0, 0)])
    new = Geometry(tuple(kernel), before=tuple(before), after=tuple(after))
    return convolve(pad(x, (0, 0, 0, 0, 0, -depth % 16)), weight, bias, new)


def pool_in_depth(view: View, node: Node) -> Match | None:
    """ReLU and a 3×3 stride-2 max pool after a 2×2 stem, as maxima over its channel groups, with no depth-to-space."""
    relu = view.makers.get(node.inputs[0])
    if not is_max_pool(node, 3, 2, 1) or not relu or relu.kind != "ACTIVATION" or relu.layer.type.name != "RELU":
        return None
    marks = (op for op in view.graph.operations if isinstance(op, DepthToSpace) and op.output.raw is relu.inputs[0])
    if not (spread := next(marks, None)):
        return None
    blocks = Tensor(spread.inputs[0])

    def emit() -> Tensor:
        a, b, c, d = blocks.chunk(4, 1)
        left, up = (1, -1, 0, 0), (0, 0, 1, -1)  # the zeros that these shift in are ReLU's floor anyway
        own = a.maximum(b).maximum(c.maximum(d))
        above = pad(c, up).maximum(pad(d, up)).maximum(pad(d, (1, -1, 1, -1)))
        return own.maximum(pad(b, left).maximum(pad(d, left)).maximum(above)).relu()

    return Match(emit, view.chain(blocks.raw, relu.outputs[0]))
