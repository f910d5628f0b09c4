"""Rewrites of 1×1 convolutions."""

import numpy as np

from ...graph import Graph, Node, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.linalg import product
from ...ops.shapes import cat
from ..reading import convolution, measured
from .matching import Match


def conv_as_matmul(view: View, node: Node) -> Match | None:
    """A 1×1 convolution on one pixel, as in squeeze-and-excitation, is a matrix product, which has better kernels."""
    if not (found := convolution(view, node)):
        return None
    x, weight, bias, geometry = found
    if geometry != Geometry((1, 1)) or x.value.dims[2:] != (1, 1):
        return None
    return Match(lambda: _linear(x.flatten(1), weight, bias)[:, :, None, None])


def expansion_as_matmul(view: View, node: Node) -> Match | None:
    """A 1×1 convolution from few channels to many, on one image. A matrix product and a separate kernel for the
    activation take less time than RTX's fused one."""
    if not (found := convolution(view, node)):
        return None
    x, weight, bias, geometry = found
    batch, channels, height, width = x.value.dims
    if geometry != Geometry((1, 1)) or batch != 1 or not 16 <= channels <= 32 or len(weight) < 4 * channels:
        return None
    if min(height, width) < 1 or not 2**11 <= height * width <= 2**14:
        return None
    return Match(lambda: _linear(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2))


def _linear(x: Tensor, weight: np.ndarray, bias: np.ndarray) -> Tensor:
    """A 1×1 convolution of a tensor whose channels come last."""
    arrays = weight[:, :, 0, 0], (bias if bias.size else np.zeros(len(weight)))
    matrix, offsets = (x.network.constant(np.array(array, ndmin=x.ndim), x.dtype) for array in arrays)
    return product(x, matrix, transposed=True) + offsets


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
