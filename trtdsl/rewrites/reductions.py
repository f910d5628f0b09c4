"""Rewrites of reductions."""

import math
from collections.abc import Callable
from typing import Any

from .. import layers
from ..backend import trt
from ..graph import Graph, Tensor
from ..ops.pooling import avg_pool2d
from ..signature import corner, dims_of


def staged_mean(network: Graph, raw: Any, op: Any, axes: int, keep: bool) -> Callable[[], Tensor] | None:
    """A mean over height and width, begun by a pooling layer, which reads channels-last memory several times faster."""
    cast = network.makers.get(raw.name)  # `mean` widens its input
    if op != trt.ReduceOperation.AVG or axes != 0b1100 or cast is None or layers.kind(cast) != "CAST":
        return None
    source = cast.get_input(0)
    shape = tuple(source.shape)
    if len(shape) != 4 or min(shape[1:]) < 2 or source.dtype.itemsize != 2:
        return None
    with network.fixed(corner(dims_of(network.inputs), "opt")):
        if math.prod(source.shape) < 2**20:  # then the extra launch costs more
            return None
    height, width = shape[2:]
    window = (4, 4) if height > 32 and height % 4 == width % 4 == 0 else (height, 1)
    return lambda: avg_pool2d(network.wrap(source), window).float().mean((2, 3), keep)
