"""Which tensors lie within which loop or conditional. TensorRT marks only the boundaries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..backend import layers

_OWNERS = dict.fromkeys(("TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT"), "loop") | dict.fromkeys(
    ("CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"), "conditional"
)


class Scope:
    """A loop or a conditional."""

    def __init__(self, is_loop: bool) -> None:
        self.is_loop = is_loop
        self.boundary: dict[str, list[Any]] = defaultdict(list)
        self.inside: set[str] = set()

    def _outputs(self, *kinds: str) -> list[str]:
        return [layer.get_output(0).name for kind in kinds for layer in self.boundary[kind]]

    @property
    def entries(self) -> list[str]:
        return self._outputs("RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT")

    @property
    def exits(self) -> list[str]:
        return self._outputs("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")


def find_scopes(network_layers: Sequence[Any], calls: Iterable[Any]) -> list[Scope]:
    # The binding returns one object for a loop for as long as that object lives, which it does as a key here.
    scopes: dict[Any, Scope] = {}
    owners: dict[Any, Scope] = {}
    for layer in network_layers:
        if owner := _OWNERS.get(kind := layers.kind(layer)):
            owners[layer] = scopes.setdefault(getattr(layer, owner), Scope(owner == "loop"))
            owners[layer].boundary[kind].append(layer)
    if not scopes:
        return []

    users: dict[str, list[Scope | list[str]]] = defaultdict(list)
    edges = [(layers.inputs(layer), layers.outputs(layer), owners.get(layer)) for layer in network_layers]
    for inputs, outputs, scope in edges + [(call.inputs, call.outputs, None) for call in calls]:
        for tensor in inputs:
            if tensor is not None:
                users[tensor.name].append(scope or [output.name for output in outputs])
    for scope in scopes.values():
        _spread(scope, users)
    return list(scopes.values())


def _spread(scope: Scope, users: Mapping[str, list[Scope | list[str]]]) -> None:
    """Marks all that depends on the scope's entries, up to its own boundary. Another scope on the way is nested."""
    stack = scope.entries
    while stack:
        if (name := stack.pop()) not in scope.inside:
            scope.inside.add(name)
            for user in users.get(name, ()):
                if user is not scope:
                    stack.extend(user.entries + user.exits if isinstance(user, Scope) else user)
