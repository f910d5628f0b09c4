"""Turns a network into programs."""

import functools
from collections.abc import Sequence
from typing import Any

from ..backend import layers
from ..errors import Error
from .control import conditional_step, loop_step
from .layer import Buffers, Layer
from .program import Program, Step
from .scopes import Scope, find_scopes
from .steps import Call, Describe, call_step, layer_step


class Planner:
    """Knows what makes each tensor. Steps are made on demand, so that a layer that nothing needs can't fail."""

    def __init__(self, network: Any, buffers: Buffers, calls: Sequence[Call], device: str, describe: Describe) -> None:
        self._buffers, self._device, self._describe = buffers, device, describe
        every = list(layers.walk(network))
        self._scopes = find_scopes(every, calls)
        self._assertions = [layer for layer in every if layers.kind(layer) == "ASSERTION"]
        self._makers: dict[str, Any] = {tensor.name: layer for layer in every for tensor in layers.outputs(layer)}
        self._makers |= {name: scope for scope in self._scopes for name in scope.exits}
        self._makers |= {tensor.name: call for call in calls for tensor in call.outputs}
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

        assertions = [layer for layer in self._assertions if checked and self._home(layer.get_input(0).name) is scope]
        return Program(wanted, source, map(self._step, assertions))

    def _home(self, name: str) -> Scope | None:
        """The innermost scope around a tensor."""
        around = [scope for scope in self._scopes if name in scope.inside]
        return min(around, key=lambda scope: len(scope.inside), default=None)

    def _step(self, maker: Any) -> Step:
        if isinstance(maker, Call):
            return call_step(maker, self._device)
        if isinstance(maker, Scope):
            plan = functools.partial(self.plan, scope=maker)
            if maker.is_loop:
                return loop_step(maker, plan, functools.partial(plan, checked=True), self._describe)
            return conditional_step(maker, plan)
        inputs = layers.inputs(maker)
        if layers.kind(maker) == "ATTENTION_OUTPUT":  # the tensor between attention's two layers is only a link
            inputs = layers.inputs(self._makers[inputs[0].name])
        return layer_step(Layer(maker, self._buffers, self._device), inputs, self._describe)
