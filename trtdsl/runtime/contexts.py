"""`Contexts`: the few execution contexts that serve all of an engine's shapes."""

import enum
from collections.abc import Sequence

from .. import backend
from . import ordering
from .plan import Context, Plan


class Role(enum.Enum):
    PLAIN = enum.auto()  # runs without a graph, and to keep its kernels in order may be unfit to record one
    RECORDING = enum.auto()
    SPECIALIZING = enum.auto()  # records too, but first compiles kernels for the very shapes


class Contexts:
    """For each profile and role, a context of each plan. They are made on first use."""

    def __init__(self, plans: Sequence[Plan], stream: int) -> None:
        self._plans, self._stream = plans, stream
        self._made: dict[tuple[int, Role], list[Context]] = {}

    def get(self, profile: int, role: Role) -> list[Context]:
        if (profile, role) not in self._made:
            made = [plan.new_context(profile, self._stream, role is Role.SPECIALIZING) for plan in self._plans]
            for context in made if role is Role.PLAIN else ():
                if backend.starts_kernels_early(context.plan.device.capability):
                    ordering.without_a_graph(context.raw)
            self._made[profile, role] = made
        return self._made[profile, role]

    def give_up(self, contexts: Sequence[Context]) -> None:
        """Leaves these to a graph that depends on their state."""
        self._made = {key: made for key, made in self._made.items() if made is not contexts}

    def clear(self) -> None:
        """Also frees what RTX remembers of each shape that they have run."""
        self._made.clear()
        for plan in self._plans:
            plan.forget_shapes()
