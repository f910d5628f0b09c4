"""1×1 convolutions, moved to the side of a pool or an upsampling that has fewer pixels."""

import numpy as np

from ...graph import Node, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.pooling import avg_pool2d
from ...ops.resize import interpolate
from ...ops.shapes import cat
from ..reading import convolution, elements, is_plain, measured, named_sizes
from .matching import Match

_FEWEST = 2**22  # elements that the convolution no longer reads. On fewer, the time goes to launches
_POINT = Geometry((1, 1))


def conv_across_resampling(view: View, node: Node) -> Match | None:
    """A 1×1 convolution goes after an average pool, or before a nearest upsampling."""
    return _after_the_pool(view, node) if node.kind == "POOLING" else _before_the_upsampling(view, node)


def _after_the_pool(view: View, node: Node) -> Match | None:
    maker, layer = view.makers.get(node.inputs[0]), node.layer
    if not is_plain(node, "POOLING") or layer.type.name != "AVERAGE" or not maker:
        return None
    if not (found := convolution(view, maker)):
        return None
    x, weight, bias, geometry = found
    window, stride = tuple(layer.window_size_nd), tuple(layer.stride_nd)
    # Padding would take a part of the bias away at the edges.
    if geometry != _POINT or any((*layer.pre_padding, *layer.post_padding)) or min(stride) < 2:
        return None
    # The pool then reads the wider tensor, so it must not be much wider.
    if weight.shape[1] > 2 * len(weight) or measured(view, maker.inputs[0], elements) < _FEWEST:
        return None
    return Match(lambda: convolve(avg_pool2d(x, window, stride), weight, bias, geometry), [maker])


def _before_the_upsampling(view: View, node: Node) -> Match | None:
    maker = view.makers.get(node.inputs[0])
    if not maker or maker.kind not in ("RESIZE", "CONCATENATION") or not (found := convolution(view, node)):
        return None
    _, weight, bias, geometry = found
    is_joined = maker.kind == "CONCATENATION"
    parts = list(maker.inputs) if is_joined else node.inputs[:1]
    if geometry != _POINT or (is_joined and maker.layer.axis != 1) or any(raw.shape[1] < 1 for raw in parts):
        return None
    sources = (view.makers.get(raw) for raw in parts if raw.shape[1] >= len(weight))  # else more would be upsampled
    resize = next((each for each in sources if each and _repeats(view, each)), None)
    if not resize or parts.count(resize.outputs[0]) > 1 or measured(view, resize.outputs[0], elements) < _FEWEST:
        return None

    def emit() -> Tensor:
        index, size = parts.index(resize.outputs[0]), tuple(resize.outputs[0].shape)[2:]
        weights = np.split(weight, np.cumsum([raw.shape[1] for raw in parts[:-1]], dtype=int), axis=1)
        own, others = weights.pop(index), [view.graph.wrap(raw) for raw in parts[:index] + parts[index + 1 :]]
        result = interpolate(
            convolve(view.graph.wrap(resize.inputs[0]), own, bias[:0] if others else bias, _POINT), size
        )
        if not others:
            return result
        joined = cat(others, 1) if len(others) > 1 else others[0]
        return convolve(joined, np.concatenate(weights, axis=1), bias, _POINT) + result

    return Match(emit, [resize, maker] if is_joined else [resize])


def _repeats(view: View, node: Node) -> bool:
    """Whether it is a resize that repeats each pixel of an image of fixed size a whole number of times."""
    if node.kind != "RESIZE":
        return False
    layer, (source, *_), (result,) = node.layer, node.inputs, node.outputs
    modes = layer.resize_mode.name, layer.coordinate_transformation.name, layer.nearest_rounding.name
    small, large = tuple(source.shape)[2:], tuple(result.shape)[2:]
    if modes != ("NEAREST", "ASYMMETRIC", "FLOOR") or min(small + large) < 1 or small == large:
        return False
    before, after = (named_sizes(view, raw, slice(2)) for raw in (source, result))
    return before is not None and before == after and all(new % old == 0 for old, new in zip(small, large))
