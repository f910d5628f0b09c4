"""Steps in an order that can be run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from ..errors import Error

Observer = Callable[[str, torch.Tensor], None]
Alteration = Callable[[str, torch.Tensor], torch.Tensor]


class Step(NamedTuple):
    """`run(input values, observer)` gives the values of the outputs. An absent optional input is None."""

    inputs: Sequence[str | None]
    outputs: Sequence[str]
    run: Callable[..., Sequence[torch.Tensor]]


class Program:
    """The steps that some tensors need. `source` gives the step behind a tensor, or None if it is to be given."""

    def __init__(self, wanted: Sequence[str], source: Callable[[str], Step | None], checks: Iterable[Step] = ()):
        self.wanted = wanted
        self.given: list[str] = []
        self._steps: list[Step] = []
        self._known: set[str | None] = {None}
        # Checks come first, so that an assertion speaks before the layer that it guards fails.
        for check in checks:
            self._require(check.inputs, source)
            self._steps.append(check)
        self._require(wanted, source)

        last_use = {name: index for index, step in enumerate(self._steps) for name in (*step.inputs, *step.outputs)}
        self._spent: list[list[str]] = [[] for _ in self._steps]
        for name in last_use.keys() - set(wanted):
            if name is not None:
                self._spent[last_use[name]].append(name)

    def _require(self, names: Sequence[str | None], source: Callable[[str], Step | None]) -> None:
        """Depth first, with a stack of our own, since networks are deeper than Python's."""
        stack = [name for name in reversed(names) if name is not None]
        waiting: dict[str, Step] = {}
        while stack:
            name = stack[-1]
            if name in self._known:
                stack.pop()
            elif (step := waiting.get(name) or source(name)) is None:
                self.given.append(name)
                self._known.add(name)
            elif missing := [needed for needed in step.inputs if needed is not None and needed not in self._known]:
                if name in waiting:
                    raise Error(f"the network has a cycle through {name}")
                waiting[name] = step
                # The first input is computed first, so that weights are made just before their use.
                stack.extend(reversed(missing))
            else:
                self._steps.append(step)
                self._known.update(step.outputs)

    def run(
        self, given: Mapping[str, torch.Tensor], observe: Observer | None = None, alter: Alteration | None = None
    ) -> list[torch.Tensor]:
        values = {name: given[name] for name in self.given}
        for step, spent in zip(self._steps, self._spent):
            values.update(
                zip(step.outputs, step.run([None if name is None else values[name] for name in step.inputs], observe))
            )
            if alter:
                values.update({name: alter(name, values[name]) for name in step.outputs})
            if observe:
                for name in step.outputs:
                    observe(name, values[name])
            for name in spent:
                del values[name]
        return [values[name] for name in self.wanted]
