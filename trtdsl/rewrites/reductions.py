"""Rewrites of reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..backend import layers, trt
from ..core.signature import corner, dims_of
from ..graph import Graph, Tensor
from ..ops.elementwise import maximum
from ..ops.pooling import avg_pool2d


def _elements(network: Graph, raw: Any) -> int:
    with network.fixed(corner(dims_of(network.inputs), "opt")):
        return math.prod(raw.shape)


def pool_by_slices(network: Graph, raw: Any, op: Any, window: Any, **settings: Any) -> Callable[[], Tensor] | None:
    """A large 2×2 max pool, as the maximum of four slices, which comes nearer to the memory's bandwidth."""
    geometry = [tuple(settings.get(name, ())) for name in ("stride_nd", "pre_padding", "post_padding")]
    if op != trt.PoolingType.MAX or [tuple(window), *geometry] != [(2, 2), (2, 2), (0, 0), (0, 0)]:
        return None
    if min(tuple(raw.shape)[1:]) < 1 or raw.dtype.itemsize != 2 or _elements(network, raw) < 2**24:
        return None

    def emit() -> Tensor:
        x = network.wrap(raw)
        height, width = (size // 2 * 2 for size in x.shape[2:])
        return functools.reduce(maximum, (x[:, :, i:height:2, j:width:2] for i in (0, 1) for j in (0, 1)))

    return emit


def staged_mean(network: Graph, raw: Any, op: Any, axes: int, keep: bool) -> Callable[[], Tensor] | None:
    """A mean over height and width, begun by a pooling layer, which reads channels-last memory several times faster."""
    cast = network.makers.get(raw.name)  # `mean` widens its input
    if op != trt.ReduceOperation.AVG or axes != 0b1100 or cast is None or layers.kind(cast) != "CAST":
        return None
    source = cast.get_input(0)
    shape = tuple(source.shape)
    if len(shape) != 4 or min(shape[1:]) < 2 or source.dtype.itemsize != 2:
        return None
    if _elements(network, source) < 2**20:  # then the extra launch costs more
        return None
    height, width = shape[2:]
    window = (4, 4) if height > 32 and height % 4 == width % 4 == 0 else (height, 1)
    return lambda: avg_pool2d(network.wrap(source), window).float().mean((2, 3), keep)
