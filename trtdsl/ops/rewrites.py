"""The rewrites that can be switched on and off. Each keeps the function and changes its speed."""

from collections.abc import Iterable

from .. import backend
from ..errors import ArgumentError

# A rewrite is on by default only for the back ends on which it was measured to win. docs/performance.md has the figures.
_DEFAULT_ON = {
    "space_to_depth": ("rtx",),
    "attention_layer": (),
}


def choose(rewrites: bool | Iterable[str]) -> frozenset[str]:
    if isinstance(rewrites, bool):
        return frozenset(name for name, where in _DEFAULT_ON.items() if rewrites and backend.name() in where)
    chosen = frozenset([rewrites] if isinstance(rewrites, str) else rewrites)
    if unknown := chosen - set(_DEFAULT_ON):
        raise ArgumentError(f"there is no rewrite {min(unknown)!r}; the rewrites are {', '.join(_DEFAULT_ON)}")
    return chosen
