"""Faster ways to compute the same function, tried as each layer is added.

A rule takes the network and what is about to be emitted. It returns None if it doesn't fit, and otherwise a function
that emits its own form. Rules read earlier layers from the network itself; what they make dead, TensorRT drops.
"""

from collections.abc import Iterable

from .. import backend
from ..errors import ArgumentError
from ..graph import Rule
from . import convolutions, pointwise, reductions, stems

RULES = {
    "convolution": [
        Rule("space_to_depth", stems.space_to_depth),
        Rule("columns_to_depth", stems.columns_to_depth),
        Rule("split_kernel", convolutions.split_kernel),
        Rule("conv_as_matmul", convolutions.conv_as_matmul),
    ],
    "pooling_nd": [Rule("pool_in_depth", stems.pool_in_depth), Rule("pool_by_slices", reductions.pool_by_slices)],
    "elementwise": [Rule("merge_shortcut", convolutions.merge_shortcut)],
    "activation": [Rule("gelu_by_tanh", pointwise.gelu_by_tanh)],
    "reduce": [Rule("staged_mean", reductions.staged_mean)],
}
NAMES = [rule.name for rules in RULES.values() for rule in rules]


def choose(rewrites: bool | Iterable[str]) -> frozenset[str]:
    """True stands for those that were measured to win on this back end: all on RTX, and none on standard TensorRT."""
    if isinstance(rewrites, bool):
        return frozenset(NAMES if rewrites and backend.gains_from_rewrites() else ())
    chosen = frozenset([rewrites] if isinstance(rewrites, str) else rewrites)
    if unknown := chosen - set(NAMES):
        raise ArgumentError(f"there is no rewrite {min(unknown)!r}; the rewrites are {', '.join(NAMES)}")
    return chosen
