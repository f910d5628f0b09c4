"""The shapes that kernels are written for. Only the batch may be dynamic."""

import functools
from typing import Any

from ..backend import layers
from ..core.profiles import batch_of
from ..core.signature import UNBOUNDED, Input, corner, dims_of
from ..graph import Tensor, View
from .indexing import Shape


def refusal(inputs: list[Input]) -> str | None:
    """Why a network with these inputs can have no kernels."""
    others = [dim for dim in dims_of(inputs) if (dim.min < dim.max and dim != batch_of(inputs)) or dim.max == UNBOUNDED]
    if others:
        return f"its size {others[0].name!r} is dynamic, and only the batch may be"
    return "its batch may be 0" if any(dim.min == 0 for dim in dims_of(inputs)) else None


class Shapes(dict[Any, Shape]):
    """Each tensor's shape at the largest batch, if that is constant or has one axis in proportion to the batch.

    `batch` is that largest size, and `usual` the Dim's `opt`. Both are 1 where the batch is static.
    """

    def __init__(self, view: View) -> None:
        graph, dim = view.graph, batch_of(view.graph.inputs)
        self.is_dynamic = dim is not None and dim.min < dim.max
        self.batch, self.usual = (dim.max, dim.opt) if dim and self.is_dynamic else (1, 1)
        tensors = list({*layers.inputs(graph.raw), *(raw for node in view.live for raw in node.outputs)})
        largest = corner(dims_of(graph.inputs), "max")

        def at(size: int) -> list[Shape]:
            sizes = largest | ({dim.name: size} if dim and self.is_dynamic else {})
            return graph.shapes_at(tensors, sizes) or []

        smaller = {dim.min, self.usual, dim.max - 1} - {dim.max} if dim and self.is_dynamic else set()
        others = {size: at(size) for size in smaller}
        self._axes: dict[Any, int] = {}
        for raw, shape, *seen in zip(tensors, at(self.batch), *others.values()):
            moved = {axis for other in seen for axis, size in enumerate(other) if size != shape[axis]}
            grows = all(other[a] * self.batch == shape[a] * size for size, other in zip(others, seen) for a in moved)
            if len(moved) < 2 and grows and min(shape, default=1) > 0:
                self[raw] = shape
                self._axes.update((raw, axis) for axis in moved)

    def has_batch_at(self, raw: Any, axis: int) -> bool:
        return raw in self and (not self.is_dynamic or self._axes.get(raw) == axis)

    def grows(self, raw: Any) -> bool:
        return raw in self._axes

    def at(self, raw: Any, batch: Any) -> list[Any]:
        """A tensor's shape at another batch, which may be a dynamic size."""
        growing = self._axes.get(raw)
        return [batch * (size // self.batch) if axis == growing else size for axis, size in enumerate(self[raw])]


def settled(view: View) -> Shapes:
    """The shapes, once each dynamic size is taken from an input's, so that no layer stays only for its shape."""
    graph, shapes = view.graph, Shapes(view)
    leaders = [raw for raw in layers.inputs(graph.raw)[: len(graph.inputs)] if shapes.has_batch_at(raw, 0)]

    def sizes(raw: Any) -> Tensor:
        return graph.wrap(graph.sizes(shapes.at(raw, graph.wrap(leaders[0]).shape[0] if shapes.is_dynamic else 1)))

    asking = [node for node in view.ordered() if node.kind == "SHAPE" and node.inputs[0] not in leaders]
    for node in (node for node in asking if leaders and shapes.get(node.inputs[0])):
        view.replace(node.outputs[0], functools.partial(sizes, node.inputs[0]))
    view.commit()
    return Shapes(view) if asking else shapes
