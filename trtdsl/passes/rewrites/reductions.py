"""Rewrites of reductions."""

import functools
import math
from typing import Any

from ...backend.datatypes import from_trt
from ...graph import Node, Tensor, View
from ...ops.elementwise import maximum
from ...ops.padding import pad
from ...ops.pooling import avg_pool2d
from ..reading import elements, is_16_bit, is_max_pool, is_plain, measured
from .matching import Match

_LARGE_POOL = 2**24  # elements


def pool_by_slices(view: View, node: Node) -> Match | None:
    """A large 2×2 max pool, as the maximum of four slices, which comes nearer to the memory's bandwidth."""
    raw = node.inputs[0]
    if not is_max_pool(node, 2, 2, 0) or min(tuple(raw.shape)[1:]) < 1 or measured(view, raw, elements) < _LARGE_POOL:
        return None

    def emit() -> Tensor:
        x = view.graph.wrap(raw)
        height, width = (size // 2 * 2 for size in x.shape[2:])
        return functools.reduce(maximum, (x[:, :, i:height:2, j:width:2] for i in (0, 1) for j in (0, 1)))

    return Match(emit)


def pool_3x3_by_slices(view: View, node: Node) -> Match | None:
    """A large 3×3 max pool of stride 2, as the maximum of nine slices. Stride 1 would read each number nine times."""
    raw, layer = node.inputs[0], node.layer
    if not is_plain(node, "POOLING") or layer.type.name != "MAX" or min(tuple(raw.shape)[1:]) < 1:
        return None
    if (*layer.window_size_nd, *layer.stride_nd) != (3, 3, 2, 2) or measured(view, raw, elements) < _LARGE_POOL:
        return None
    top, left = layer.pre_padding
    height, width = (2 * count + 1 for count in tuple(node.outputs[0].shape)[2:])  # covered, in ceil mode too
    margins = left, max(width - left - raw.shape[3], 0), top, max(height - top - raw.shape[2], 0)
    if any(margins) and _was_shuffled(view, raw):
        return None  # RTX would write out the padded tensor

    def emit() -> Tensor:
        x = pad(view.graph.wrap(raw), margins, value=-math.inf)
        slices = (x[:, :, i : i + height - 2 : 2, j : j + width - 2 : 2] for i in range(3) for j in range(3))
        return functools.reduce(maximum, slices)

    return Match(emit)


def _was_shuffled(view: View, raw: Any) -> bool:
    while (maker := view.makers.get(raw)) and maker.kind in ("ACTIVATION", "ELEMENTWISE"):
        raw = maker.inputs[0]
    return maker is not None and maker.kind == "SHUFFLE"


def staged_mean(view: View, node: Node) -> Match | None:
    """A mean over height and width, begun by a pooling layer, which reads channels-last memory several times faster."""
    cast = view.makers.get(node.inputs[0])  # `mean` widens its input
    source = (cast if cast and cast.kind == "CAST" else node).inputs[0]
    if node.layer.op.name != "AVG" or node.layer.axes != 0b1100 or not is_16_bit(source):
        return None
    shape = tuple(source.shape)
    if len(shape) != 4 or min(shape[1:]) < 2 or measured(view, source, elements) < 2**20:
        return None  # on fewer, the extra launch costs more

    def emit() -> Tensor:
        height, width = shape[2:]
        window = (4, 4) if height > 32 and height % 4 == width % 4 == 0 else (height, 1)
        pooled = avg_pool2d(view.graph.wrap(source), window)
        return pooled.float().mean((2, 3), node.layer.keep_dims).to(from_trt(node.outputs[0].dtype))

    return Match(emit)
