"""The optimization profiles of a build: which it gets, their shapes, and whether a batch may be padded to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import backend
from ..backend import layers, messages
from ..core import profiles
from ..core.signature import Dim, corner
from ..core.wording import in_words
from ..errors import ShapeError
from ..graph import Graph, View
from ..graph.graph import located
from ..graph.independence import has_independent_rows
from .options import BuildOptions

Ranges = Sequence[Mapping[str, list[tuple[int, ...]]]]  # for each profile, each tensor's min, opt and max shape


def choices(graph: Graph, options: BuildOptions) -> list[list[list[Dim]]]:
    """The profiles to build with, and then fewer to fall back on, if the network can't take all those sizes.

    RTX's kernels for a range of sizes can take over twice as long as those for one size, and profiles share weights.
    """
    ranges = options.ranges(graph.inputs)
    if options.profiles or not backend.compiles_just_in_time() or profiles.is_exact(ranges[0]):
        return [ranges]
    opt, *others = profiles.exact_sizes(graph.inputs)
    valid = [sizes for sizes in others if graph.read_at(lambda: _valid(layers.outputs(graph.raw)), sizes)]
    messages.take_errors()
    usual = [*ranges, profiles.exact(opt)]
    return [[*usual, *map(profiles.exact, valid)], usual] if valid else [usual]


def padded_batch(graph: Graph, built: Sequence[Sequence[Dim]]) -> str | None:
    """The batch's name, if its rows are independent at each setting of the other Dims that has exact profiles."""
    if not (batch := profiles.batch_of(graph.inputs)):
        return None
    points = [corner(profile, "opt") | {batch.name: 0} for profile in built if profiles.is_exact(profile)]
    if not (distinct := list({tuple(point.values()): point for point in points}.values())):
        return None
    view = View(graph)
    return batch.name if all(has_independent_rows(view, batch, point) for point in distinct) else None


def ranges_of(graph: Graph, built: Sequence[Sequence[Dim]], tensors: Mapping[str, Any]) -> Ranges:
    """The shapes of these tensors at each profile's corners, at which the whole network has to be valid."""
    known: dict[tuple[int, ...], dict[str, tuple[int, ...]]] = {}

    def at(sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        if (key := tuple(sizes.values())) not in known:
            with graph.fixed(sizes):
                _check_valid(graph, sizes)
                known[key] = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        return known[key]

    corners = [[at(corner(dims, which)) for which in ("min", "opt", "max")] for dims in built if dims]
    return [{name: [shapes[name] for shapes in three] for name in tensors} for three in corners]


def _valid(tensors: Sequence[Any]) -> bool:
    try:
        for tensor in tensors:
            len(tensor.shape)
    except (RuntimeError, ValueError):
        return False
    return True


def _check_valid(graph: Graph, sizes: Mapping[str, int]) -> None:
    """TensorRT only warns of a profile whose smallest or largest shapes can't run."""
    if _valid(layers.outputs(graph.raw)):
        return
    messages.take_errors()
    layer, origin = next(found for found in graph.walk() if not _valid(layers.outputs(found[0])))
    given = " and ".join(str(tuple(t.shape)) for t in layers.reads(layer) if _valid([t]))
    error = ShapeError(f"with {in_words(sizes)}, the layer {layer.name} can't take {given}: {messages.take_errors()}")
    raise located(error, origin)
