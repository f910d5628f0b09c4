"""Rewrites of many layers at once, whose tensors take another layout and get their own back only at the border."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ...backend.layers import FLOATS
from ...graph import Graph, Node, Tensor, View

_POINTWISE = {"ACTIVATION", "CAST", "ELEMENTWISE", "UNARY"}

_found: WeakKeyDictionary[View, dict[Any, dict[Node, "Region"]]] = WeakKeyDictionary()


class Region(ABC):
    """Nodes that are rewritten together or not at all, each after its makers."""

    def __init__(self, view: View, nodes: Sequence[Node]) -> None:
        self.view, self.nodes = view, nodes
        self.forms: dict[Any, Tensor] = {}  # by ITensor, the same in the new layout

    @abstractmethod
    def again(self, node: Node) -> Tensor:
        """A node's result in the new layout. `forms` has those of the nodes before it."""

    @abstractmethod
    def restored(self, raw: Any) -> Tensor:
        """One of the results, back in the layout that its readers expect."""

    def operand(self, raw: Any) -> Tensor:
        """An earlier result in the new layout, or else a tensor that suits any layout, such as a scalar."""
        return self.forms[raw] if raw in self.forms else self.view.graph.wrap(raw)

    def apply(self) -> None:
        """Emits the nodes again, and replaces each result that something outside needs."""
        view, inside = self.view, set(self.nodes)
        results = [node.outputs[0] for node in self.nodes]
        needed = [raw for raw in results if view.graph.is_exposed(raw) or not inside >= set(view.live_readers(raw))]
        for node, raw in zip(self.nodes, results):
            with view.graph.replacing(node.origin):
                self.forms[raw] = self.again(node)
        for raw in needed:
            view.replace(raw, functools.partial(self.restored, raw))


def region_at(view: View, node: Node, find: Callable[[View], Iterable[Region]]) -> Region | None:
    """The region in which this is the first node of its kind, so that a region is one site. They must not overlap."""
    known = _found.setdefault(view, {})
    if find not in known:
        known[find] = {next(each for each in region.nodes if each.kind == node.kind): region for region in find(view)}
    return known[find].pop(node, None)  # it holds the view, which could then never be freed


def connected(nodes: Sequence[Node], links: Callable[[Node], Iterable[Node | None]]) -> list[list[Node]]:
    """The nodes in groups that no link joins, each in the given order. Links to other nodes don't count."""
    leaders = {node: node for node in nodes}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in nodes:
        for other in links(node):
            if other in leaders:
                leaders[leader(node)] = leader(other)
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())


def is_pointwise(node: Node) -> bool:
    """Whether `pointwise` can emit it again."""
    return node.kind in _POINTWISE and all(raw.dtype.name in FLOATS for raw in (*node.inputs, *node.outputs))


def is_scalar(raw: Any) -> bool:
    return set(raw.shape) <= {1}


def pointwise(graph: Graph, node: Node, operands: Sequence[Tensor]) -> Tensor:
    """An element-wise layer again, on other operands."""
    layer, raws = node.layer, [x.raw for x in operands]
    if node.kind == "ACTIVATION":
        return graph.emit("activation", *raws, layer.type, alpha=layer.alpha, beta=layer.beta)
    return graph.emit(node.kind.lower(), *raws, node.outputs[0].dtype if node.kind == "CAST" else layer.op)
