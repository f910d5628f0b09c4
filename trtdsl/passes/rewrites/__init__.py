"""Faster ways to compute the same function, in fp16 and bf16.

A rewrite looks at one node, and returns a `Match` if it fits there. The rewrites run in turn, so each sees the layers
that earlier ones emitted.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from ... import backend
from ...errors import ArgumentError
from ...graph import Node, Site, View
from .attention import aligned_products, scaled_keys, transposed_attention
from .convolutions import conv_as_matmul, expansion_as_matmul, merge_shortcut
from .matching import Match
from .pointwise import gelu_by_tanh
from .reductions import pool_by_slices, staged_mean
from .split_kernels import split_dilated, split_kernel, split_rows
from .stems import columns_to_depth, even_channels, pool_in_depth, space_to_depth

Choice = Callable[[Site], bool]
Rewrites = bool | Iterable[str] | Choice

# Each with the kind of layer whose result it replaces. Its function's name is public.
REWRITES: list[tuple[Callable[[View, Node], Match | None], str]] = [
    (space_to_depth, "CONVOLUTION"),
    (columns_to_depth, "CONVOLUTION"),
    (even_channels, "CONVOLUTION"),
    (split_kernel, "CONVOLUTION"),
    (split_dilated, "CONVOLUTION"),
    (split_rows, "CONVOLUTION"),
    (conv_as_matmul, "CONVOLUTION"),
    (expansion_as_matmul, "CONVOLUTION"),
    (pool_in_depth, "POOLING"),
    (pool_by_slices, "POOLING"),
    (merge_shortcut, "ELEMENTWISE"),
    (gelu_by_tanh, "ACTIVATION"),
    (staged_mean, "REDUCE"),
    (transposed_attention, "MATRIX_MULTIPLY"),
    (scaled_keys, "MATRIX_MULTIPLY"),
    (aligned_products, "MATRIX_MULTIPLY"),
]
NAMES = [function.__name__ for function, _ in REWRITES]


def choose(rewrites: Rewrites) -> Choice:
    """True stands for those that were measured to win on this back end: all on RTX, and none on standard TensorRT."""
    if callable(rewrites):
        return rewrites
    if isinstance(rewrites, bool):
        rewrites = NAMES if rewrites and backend.gains_from_rewrites() else ()
    names = frozenset([rewrites] if isinstance(rewrites, str) else rewrites)
    if unknown := names - set(NAMES):
        raise ArgumentError(f"there is no rewrite {min(unknown)!r}; the rewrites are {', '.join(NAMES)}")
    return lambda site: site.rewrite in names


def _may_change(node: Node) -> bool:
    return node.origin.scope.precision in ("fp16", "bf16", "") and not node.origin.by_hand


def rewrite(view: View, chosen: Choice) -> dict[Site, bool]:
    """Finds every site, and rewrites the chosen ones."""
    sites = {}
    for function, kind in REWRITES:
        counts = Counter[str]()
        for node in sorted((node for node in view.live if node.kind == kind), key=lambda node: node.place):
            match = function(view, node) if _may_change(node) else None
            # Were an absorbed layer still needed, its work would be done twice.
            if match and all(map(_may_change, match.absorbs)) and view.is_private([*match.absorbs, node]):
                site = Site(function.__name__, node.path, counts[node.path])
                counts[node.path] += 1
                sites[site] = bool(chosen(site))
                if sites[site]:
                    view.replace(node.outputs[0], match.emit)
    return sites
