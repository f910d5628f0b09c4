"""Which tensors lie within which loop or conditional. TensorRT marks only the boundaries."""

from collections import defaultdict
from typing import Any

from ..graph import Node, View

_ENTRIES = ("RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT")


class Scope:
    """A loop or a conditional."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, self.is_loop = nodes, hasattr(nodes[0].layer, "loop")
        self.boundary: dict[str, list[Any]] = defaultdict(list)
        for node in nodes:
            self.boundary[node.kind].append(node.layer)
        self.entries = [node.outputs[0].name for node in nodes if node.kind in _ENTRIES]
        self.exits = [node.outputs[0].name for node in nodes if node.kind in ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")]
        self.inside: set[str] = set()


def find_scopes(view: View) -> list[Scope]:
    scopes = {owner: Scope(nodes) for owner, nodes in view.boundaries.items()}
    for scope in scopes.values():
        # All that depends on its entries, up to its own boundary. Another scope on the way is nested.
        stack = [node.outputs[0] for node in scope.nodes if node.kind in _ENTRIES]
        while stack:
            if (tensor := stack.pop()).name not in scope.inside:
                scope.inside.add(tensor.name)
                for node in set(view.readers[tensor]) - set(scope.nodes):
                    stack += [output for each in view.boundaries.get(node.owner, [node]) for output in each.outputs]
    return list(scopes.values())
