"""Rewrites of reductions."""

import functools

from ...backend.datatypes import from_trt
from ...graph import Node, Tensor, View
from ...ops.elementwise import maximum
from ...ops.pooling import avg_pool2d
from .matching import Match, elements, is_16_bit, is_max_pool, measured


def pool_by_slices(view: View, node: Node) -> Match | None:
    """A large 2×2 max pool, as the maximum of four slices, which comes nearer to the memory's bandwidth."""
    raw = node.inputs[0]
    if not is_max_pool(node, 2, 2, 0) or min(tuple(raw.shape)[1:]) < 1 or measured(view, raw, elements) < 2**24:
        return None

    def emit() -> Tensor:
        x = view.graph.wrap(raw)
        height, width = (size // 2 * 2 for size in x.shape[2:])
        return functools.reduce(maximum, (x[:, :, i:height:2, j:width:2] for i in (0, 1) for j in (0, 1)))

    return Match(emit)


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
