"""In-place writes, in a network that has no memory to share.

A view remembers how it was read from its base, and how to store it there. A write is stored all the way up, and other
views read their base again when they are next used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import TraceError

if TYPE_CHECKING:
    from .value import Value


@dataclass
class Alias:
    """A link to a base. It lacks `read` and `store` where only torch's strides could tell a view from a copy."""

    base: Cell
    read: Callable[[Value], Value] | None
    store: Callable[[Value, Value], Value] | None  # the base's value, with the view's stored in it
    key: Any = None
    disjoint: Sequence[Cell] = ()  # views of the same base that a write to this one leaves alone


class Cell:
    """The value of one tensor."""

    def __init__(self, value: Value, view: Alias | None = None, fixed: bool = False) -> None:
        self.value, self.view = value, view
        self.fixed = fixed  # whether it has to stay a constant
        self._writes: list[int] = view.base._writes if view else [0]  # shared by all that torch keeps in one storage
        self._seen = self._writes[0]

    def __reduce__(self) -> Any:
        return Cell, (self.current(), None, self.fixed)

    @property
    def writes(self) -> int:
        """How often its storage has been written."""
        return self._writes[0]

    def current(self) -> Value:
        cell, outdated = self, []
        while cell._seen != self._writes[0]:
            if cell.view is None or cell.view.read is None:
                raise TraceError(
                    "this tensor may share memory, in PyTorch, with one that was since written in place, "
                    "as after reshape, flatten, contiguous, expand or a change of float type; "
                    "use view() to share, or clone() the tensor before the write to copy"
                )
            outdated.append((cell, cell.view.read, cell.view.base))
            cell = cell.view.base
        for cell, read, base in reversed(outdated):
            cell.value, cell._seen = read(base.value), self._writes[0]
        return self.value

    def write(self, value: Value) -> None:
        cell, updates, untouched = self, [(self, value)], list[Cell]()
        while (view := cell.view) and view.store:
            untouched += [other for other in view.disjoint if other._seen == self._writes[0]]
            cell, value = view.base, view.store(view.base.current(), value)
            updates.append((cell, value))
        if any(cell.fixed and value.network is not None for cell, value in updates):
            raise TraceError(
                "an engine keeps no state, so a parameter, a buffer or a module's own tensor can't be written from "
                "an input; write to a clone(), or take the state as an input and return its new value as an output"
            )
        self._writes[0] += 1
        for cell, value in updates:
            cell.value = value
        for cell in [*untouched, *(cell for cell, _ in updates)]:
            cell._seen = self._writes[0]
