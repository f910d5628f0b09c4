"""Comparisons of dynamic sizes that go both ways, but make no difference.

Library code is full of them, such as `length > 1 and is_causal`. The model is traced with each answer, and is accepted
if every network is the same.
"""

from collections.abc import Callable
from typing import Any

from ..errors import Error
from ..graph import Graph, Trace
from ..graph.fingerprint import fingerprint
from ..graph.sizes import Undecided

_MOST_TRACES = 8


class Guesses:
    """The answers that one trace gives."""

    def __init__(self, given: dict[Any, bool]) -> None:
        self.answers = dict(given)
        self.doubts: dict[Any, Undecided] = {}

    def answer(self, doubt: Undecided) -> bool:
        graph: Graph = doubt.network
        doubt.with_traceback(None).locate(graph.scope.label)
        self.doubts.setdefault(doubt.key, doubt)
        return self.answers.setdefault(doubt.key, doubt.at_opt)


def settled(record: Callable[[Guesses], Trace]) -> Trace:
    """The trace, if no answer changes it. Otherwise it raises the comparison that does."""
    trace = record(guesses := Guesses({}))
    pending = _others({}, guesses)
    wanted = (fingerprint(trace.graph), trace.form) if pending else None
    for count, (given, doubt) in enumerate(pending, 2):
        if count > _MOST_TRACES:
            raise doubt
        try:
            other = record(guesses := Guesses(given))
        except Error:
            raise doubt from None
        if (found := (fingerprint(other.graph), other.form)) != wanted or found[0].whole is None:
            raise doubt
        pending += _others(given, guesses)
    return trace


def _others(given: dict[Any, bool], guesses: Guesses) -> list[tuple[dict[Any, bool], Undecided]]:
    """The ways that part from this trace's at a comparison that it was the first to meet."""
    ways, before = [], dict(given)
    for key, answer in guesses.answers.items():
        if key not in given:
            ways.append((before | {key: not answer}, guesses.doubts[key]))
            before[key] = answer
    return ways
