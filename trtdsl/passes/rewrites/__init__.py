"""Faster ways to compute the same function, in fp16 and bf16.

A rewrite looks at one node, and returns a `Match` if it fits there, or a `Region` if it takes many nodes from there on.
The rewrites run in turn, so each sees the layers that earlier ones emitted.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ... import backend
from ...errors import ArgumentError
from ...graph import Node, Site, View
from ..reading import may_change
from .attention import aligned_products, scaled_keys, transposed_attention
from .channels import padded_channels
from .convolutions import conv_as_matmul, expansion_as_matmul, merge_shortcut
from .matching import Match
from .packing import packed_pixels
from .pointwise import gelu_by_tanh
from .reductions import pool_3x3_by_slices, pool_by_slices, staged_mean
from .regions import Region
from .resampling import conv_across_resampling
from .split_kernels import split_dilated, split_kernel, split_rows
from .stems import columns_to_depth, even_channels, pool_in_depth, space_to_depth
from .tokens import flat_tokens

Choice = Callable[[Site], bool]
Rewrites = bool | Iterable[str] | Choice

# Each with the kind of layer whose result it replaces. Its function's name is public.
# A new one goes last, where it can't change the sites and weights of those that stored engines were built with.
REWRITES: list[tuple[Callable[[View, Node], Match | Region | None], str]] = [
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
    (pool_3x3_by_slices, "POOLING"),
    (conv_across_resampling, "POOLING"),
    (conv_across_resampling, "CONVOLUTION"),
    (packed_pixels, "CONVOLUTION"),
    (padded_channels, "CONVOLUTION"),
    (flat_tokens, "MATRIX_MULTIPLY"),
]
NAMES = list(dict.fromkeys(function.__name__ for function, _ in REWRITES))


class Judge(ABC):
    """A choice that looks at each site's layers."""

    @abstractmethod
    def __call__(self, site: Site) -> bool:
        """What it would choose without them."""

    @abstractmethod
    def judge(self, site: Site, view: View, nodes: Sequence[Node]) -> bool: ...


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


def rewrite(view: View, chosen: Choice) -> dict[Site, bool]:
    """Finds every site, and rewrites the chosen ones."""
    sites, counts = {}, Counter[tuple[str, str]]()
    for function, kind in REWRITES:
        for node in sorted((node for node in view.live if node.kind == kind), key=lambda node: node.place):
            match = function(view, node) if may_change(node) else None
            if match is None or (isinstance(match, Match) and not _absorbs_freely(view, node, match)):
                continue
            place = function.__name__, node.path
            site = Site(*place, counts[place])
            counts[place] += 1
            nodes = match.nodes if isinstance(match, Region) else [*match.absorbs, node]
            sites[site] = chosen.judge(site, view, nodes) if isinstance(chosen, Judge) else bool(chosen(site))
            if sites[site] and isinstance(match, Region):
                match.apply()
            elif sites[site] and isinstance(match, Match):
                view.replace(node.outputs[0], match.emit)
    return sites


def _absorbs_freely(view: View, node: Node, match: Match) -> bool:
    """Were an absorbed layer still needed, its work would be done twice."""
    return all(map(may_change, match.absorbs)) and view.is_private([*match.absorbs, node])
