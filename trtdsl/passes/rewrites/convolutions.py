"""Rewrites of convolutions inside a model."""

import numpy as np

from ...graph import Graph, Node, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.linalg import product
from ...ops.padding import pad
from ...ops.shapes import cat
from .matching import Match, convolution, measured


def split_kernel(view: View, node: Node) -> Match | None:
    """A deep 3×3 convolution with few outputs keeps few multiprocessors busy. Each tap or row of its kernel becomes
    output channels of its own instead, and the shifted results are summed."""
    if not (found := convolution(view, node)):
        return None
    x, weight, bias, geometry = found
    usual = Geometry((3, 3), geometry.stride, before=(1, 1), after=(1, 1))
    if geometry != usual or min(x.value.dims) < 1 or min(weight.shape[:2]) < 256:
        return None
    (height, width), (sh, sw) = geometry.output_sizes(x), geometry.stride
    pixels = x.shape[0] * height * width
    if pixels > 200 or len(weight) > 512:
        return None

    def emit() -> Tensor:
        by_tap = pixels <= 64 and (sh, sw) == (1, 1)
        offsets = [(i, j) for i in range(3) for j in range(3 if by_tap else 1)]
        kernel = np.concatenate([weight[:, :, i : i + 1, j : j + 1 if by_tap else 3] for i, j in offsets])
        new = Geometry((1, 1)) if by_tap else Geometry((1, 3), (1, sw), before=(1, 1), after=(1, 1))
        # The centre is the one part that never reads the padding, so it carries the bias.
        y = convolve(x, kernel, np.pad(bias, len(offsets) // 2 * len(bias)), new)
        y = pad(y, (1, 1, 1, 1)) if by_tap else y
        first, *rest = (
            part[:, :, i : i + sh * (height - 1) + 1 : sh, j : j + width].float()
            for part, (i, j) in zip(y.chunk(len(offsets), 1), offsets)
        )
        return sum(rest, first).to(x.dtype)

    return Match(emit)


def conv_as_matmul(view: View, node: Node) -> Match | None:
    """A 1×1 convolution on one pixel, as in squeeze-and-excitation, is a matrix product, which has better kernels."""
    if not (found := convolution(view, node)):
        return None
    x, weight, bias, geometry = found
    if geometry != Geometry((1, 1)) or x.value.dims[2:] != (1, 1):
        return None

    def emit() -> Tensor:
        arrays = weight[:, :, 0, 0], (bias if bias.size else np.zeros(len(weight)))[None]
        matrix, offsets = (view.graph.constant(array, x.dtype) for array in arrays)
        return (product(x.flatten(1), matrix, transposed=True) + offsets)[:, :, None, None]

    return Match(emit)


def merge_shortcut(view: View, node: Node) -> Match | None:
    """The sum of two widening 1×1 convolutions, as one on their joined inputs. That spares a trip to memory."""
    makers = [view.makers[raw] for raw in node.inputs if raw in view.makers]
    pair = [found for maker in makers if (found := convolution(view, maker))] if node.layer.op.name == "SUM" else []
    if len(pair) != 2 or any(geometry != Geometry((1, 1), geometry.stride) for *_, geometry in pair):
        return None
    inputs, weights, biases, geometries = zip(*pair)
    shape, other = (tuple(raw.shape) for raw in node.inputs)
    if shape != other or min(shape[1:]) < 1 or sum(x.shape[1] for x in inputs) > min(shape[1], 768):
        return None
    if shape[0] < 0 and len({measured(view, raw, Graph.shapes) for raw in node.inputs}) > 1:
        return None  # one batch may be broadcast over the other

    def emit() -> Tensor:
        joined = cat([x[:, :, :: each.stride[0], :: each.stride[1]] for x, each in zip(inputs, geometries)], 1)
        total = sum((bias.astype(np.float32) for bias in biases if bias.size), np.zeros(shape[1], np.float32))
        return convolve(joined, np.concatenate(weights, axis=1), total, Geometry((1, 1)))

    return Match(emit, makers)
