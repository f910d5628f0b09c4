"""Faults of convolutions that no negation avoids."""

import math
from collections.abc import Iterator

from ...backend.layers import VIEWS
from ...graph import Node, Tensor, View
from ...ops.conv_layer import convolve
from ..reading import convolution
from .kinds import POINTWISE, WINDOWS, readers

_MOST_PRODUCTS = 6144  # at which the error is about 0.25%
_ALIGNMENT = 8  # channels, for tensor cores


def single_positions(view: View) -> Iterator[Node]:
    """The results to gather. A 1-D one of length 1 gets constants of the wrong rank fused to it, and can't load."""
    for node in view.live:
        if node.kind in VIEWS and len(node.outputs[0].shape) == 3 and tuple(node.inputs[0].shape)[2:] == (1, 1):
            maker = view.makers.get(node.inputs[0])
            if maker and maker.kind in WINDOWS and any(n.kind in POINTWISE for n in readers(view, node)):
                yield node


def long_strides(view: View) -> Iterator[Node]:
    """The results to gather. There is no kernel for a grouped one with a stride of 3 that gates another tensor."""
    for node in view.live:
        is_sparse = node.kind == "CONVOLUTION" and node.layer.num_groups > 1 and max(node.layer.stride_nd) > 2
        if is_sparse and any(reader.kind in POINTWISE - {"CAST"} for reader in readers(view, node)):
            yield node


def long_sums(view: View) -> Iterator[Node]:
    """RTX may keep the running sum in fp16, so that the error grows with the root of the number of products."""
    for node in view.live:
        if node.kind == "CONVOLUTION" and node.outputs[0].dtype.name == "HALF" and node.layer.num_groups == 1:
            channels, taps = node.inputs[0].shape[1], math.prod(node.layer.kernel_size_nd)
            if channels > _widest(taps) and convolution(view, node):
                yield node


def in_parts(view: View, node: Node) -> Tensor:
    """The sum of convolutions that each take some of the input channels."""
    found = convolution(view, node)
    assert found
    x, weight, bias, geometry = found
    channels = x.shape[1]
    count = math.ceil(channels / _widest(math.prod(geometry.kernel)))
    width = math.ceil(channels / count / _ALIGNMENT) * _ALIGNMENT
    first, *rest = (
        convolve(x[:, start : start + width], weight[:, start : start + width], bias[:0] if start else bias, geometry)
        for start in range(0, channels, width)
    )
    return sum(rest, first)


def _widest(taps: int) -> int:
    return max(_MOST_PRODUCTS // taps // _ALIGNMENT, 1) * _ALIGNMENT
