"""What `forward` does to its modules' attributes. An engine keeps no state, and tracing leaves a model as it was."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ..core.signature import leaves
from ..errors import TraceError
from ..graph import Origin, Tensor, View
from ..graph.graph import located

Place = tuple[Any, ...]  # an attribute's name, and then the keys into its lists, tuples and dicts


class StateError(TraceError):
    """A call of the model would read what an earlier one has left."""


class _Held:
    """A constant tensor of a module's, as it was before the trace."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.cell, self.value, self.fixed = tensor, tensor._cell, tensor.value, tensor._cell.fixed
        self.writes = self.cell.writes
        self.cell.fixed = True

    def restore(self) -> bool:
        """Undoes writes in place, and says whether there were any. What `load` put in its place stays."""
        if written := self.cell.writes != self.writes:
            self.cell.write(self.value)
        if reshaped := self.tensor._cell is not self.cell and self.tensor._cell.view is not None:
            self.tensor._cell = self.cell
        self.cell.fixed = self.fixed
        return written or reshaped


class _Watched:
    """One module's attributes before the trace, and what the trace did with each first."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes, self.before = attributes, dict(attributes)
        self.read_first: dict[str, bool] = {}
        self.held: dict[Place, _Held] = {}
        self.containers: dict[Place, tuple[Any, Any]] = {}  # each list and dict, with a copy of it
        for place, value in _contents(attributes):
            if isinstance(value, list | dict):
                self.containers[place] = value, dict(value) if isinstance(value, dict) else list(value)
            elif isinstance(value, Tensor) and value.is_constant:
                with contextlib.suppress(TraceError):  # an earlier write made it unusable
                    self.held[place] = _Held(value)

    def replaced(self) -> dict[Place, Any]:
        """What is now where a constant was."""
        now = dict(_contents(self.attributes))
        return {place: now.get(place) for place, held in self.held.items() if now.get(place) is not held.tensor}

    def kept(self) -> dict[str, Any]:
        """The traced tensors that forward has put aside for the user, without reading what was there."""
        stashed = (name for name, read in self.read_first.items() if not read and name in self.attributes)
        return {name: self.attributes[name] for name in stashed if _traced(self.attributes[name])}

    def restore_tensors(self) -> bool:
        """Undoes writes in place, and says whether any constant was written or replaced."""
        written = [held.restore() for held in reversed(self.held.values())]
        return any(written) or bool({place[0] for place in self.replaced()} - set(self.kept()))

    def restore_attributes(self) -> None:
        if self.before:  # or the module was made during the trace
            kept, replaced = self.kept(), self.replaced()
            self.attributes.clear()
            self.attributes.update(self.before | kept)
            for outer in {place[:depth] for place in replaced for depth in range(len(place))} & set(self.containers):
                container, items = self.containers[outer]
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(items)


class Watch:
    """The modules that one trace has touched."""

    def __init__(self) -> None:
        self._modules: dict[int, _Watched] = {}
        self._rewritten: dict[tuple[_Watched, str], Origin] = {}

    def _of(self, module: Any) -> _Watched:
        attributes = object.__getattribute__(module, "__dict__")
        if id(attributes) not in self._modules:
            self._modules[id(attributes)] = _Watched(attributes)
        return self._modules[id(attributes)]

    def read(self, module: Any, name: str) -> None:
        self._of(module).read_first.setdefault(name, True)

    def assign(self, module: Any, name: str, value: Any) -> None:
        watched = self._of(module)
        if watched.read_first.setdefault(name, False) and (tensors := _traced(value)):
            self._rewritten[watched, name] = tensors[0].network.origin(0)

    def refuse_state(self) -> None:
        """Raises if an attribute would carry the inputs' values to a next call. A grid cached by sizes doesn't."""
        for (watched, name), origin in self._rewritten.items():
            if any(hold_data(_traced(watched.attributes.get(name)))):
                raise located(_state_error(name), origin)
        for watched in self._modules.values():
            for (name, *keys), value in watched.replaced().items():
                if keys and watched.read_first.get(name) and any(hold_data(_traced(value))):
                    raise _state_error(name + "".join(f"[{key!r}]" for key in keys))

    def restore(self) -> None:
        modules = list(reversed(self._modules.values()))
        changed = [module.restore_tensors() for module in modules]
        # With a constant go all other attributes, since one of them may say that the change was already made.
        if any(changed) or self._rewritten:
            for module in modules:
                module.restore_attributes()


def _state_error(name: str) -> TraceError:
    return StateError(
        f"an engine keeps no state, so self.{name} can't be read and then written from an input; "
        "take the state as an input, and return its new value as an output"
    )


def _contents(container: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The tensors and containers within a container, to a depth that a cycle can't make endless."""
    for key, item in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(item, Tensor | list | tuple | dict):
            yield (*place, key), item
            if not isinstance(item, Tensor) and len(place) < 3:
                yield from _contents(item, (*place, key))


def _traced(value: Any) -> list[Tensor]:
    return [x for x in leaves(value) if isinstance(x, Tensor) and not x.is_constant]


def hold_data(tensors: list[Tensor]) -> list[bool]:
    """Whether each of these traced tensors depends on the inputs' values, and not only on weights and sizes."""
    data = {node for network in {x.network for x in tensors} for node in View(network).data_nodes()}
    made = {raw for node in data for raw in node.outputs}
    return [bool(x._value.like.is_network_input) or x._value.like in made for x in tensors]


current: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Follows modules' attributes while a model is traced, and then puts back what it changed."""
    token = current.set(watch := Watch())
    try:
        yield
        watch.refuse_state()
    finally:
        current.reset(token)
        watch.restore()
