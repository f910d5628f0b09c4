"""Turns a network into programs."""

import functools
from collections.abc import Sequence

from ..errors import Error
from ..graph import Node, View
from .control import conditional_step, loop_step
from .layer import Layer
from .program import Program, Step
from .scopes import Scope, find_scopes
from .steps import call_step, layer_step


class Planner:
    """Knows what makes each tensor. Steps are made on demand, so that a layer that nothing needs can't fail."""

    def __init__(self, view: View, given: Sequence[str], device: str) -> None:
        self._view, self._graph, self._device = view, view.graph, device
        self._scopes = find_scopes(view)
        self._assertions = [node for node in view.nodes if node.kind == "ASSERTION"]
        self._makers: dict[str, Node | Scope] = {t.name: node for t, node in view.makers.items() if t.name not in given}
        self._makers |= {name: scope for scope in self._scopes for name in scope.exits if name not in given}
        self._entries = {name for scope in self._scopes for name in scope.entries}

    def plan(self, wanted: Sequence[str], scope: Scope | None = None, *, checked: bool = False) -> Program:
        """A program for tensors of one scope, or of the network itself. A checked one runs its assertions too."""
        entries = set(scope.entries if scope else ())

        def source(name: str) -> Step | None:
            if name in entries or name not in self._makers or (scope and name not in scope.inside):
                return None
            if name in self._entries:
                raise Error(f"{name} lies within a loop or a conditional, so it has no value outside")
            return self._step(self._makers[name])

        assertions = [node for node in self._assertions if checked and self._home(node.inputs[0].name) is scope]
        return Program(wanted, source, map(self._step, assertions))

    def _home(self, name: str) -> Scope | None:
        """The innermost scope around a tensor."""
        around = [scope for scope in self._scopes if name in scope.inside]
        return min(around, key=lambda scope: len(scope.inside), default=None)

    def _step(self, maker: Node | Scope) -> Step:
        if isinstance(maker, Scope):
            plan = functools.partial(self.plan, scope=maker)
            if maker.is_loop:
                return loop_step(maker, plan, functools.partial(plan, checked=True))
            return conditional_step(maker, plan)
        if maker.call:
            return call_step(maker.call, self._device)
        return layer_step(Layer(maker.layer, self._graph, self._device), maker.inputs, not self._gives_scores(maker))

    def _gives_scores(self, node: Node) -> bool:
        """Whether it is a product that goes to a softmax in float32. Fused attention never rounds that to 16 bits."""
        kinds = [node.kind]
        while kinds[0] == "MATRIX_MULTIPLY" and (len(kinds) == 1 or node.kind in ("CAST", "ELEMENTWISE")):
            readers = self._view.value_readers(node.outputs[0])
            if len(readers) != 1 or node.outputs[0].is_network_output:
                return False
            kinds.append((node := readers[0]).kind)
        return kinds[1:2] == ["CAST"] and node.kind == "SOFTMAX" and node.inputs[0].dtype.name == "FLOAT"
