"""Putting back what a torch module's forward, or its hooks, did to its attributes."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from ...nn.tree import is_module

_DEPTH = 4  # of containers within containers, so that a cycle ends


def contents(holder: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A module's `vars`, and all that lies in the containers and helper objects there, each with its dotted name."""
    yield name, holder
    if depth >= _DEPTH or is_module(holder):
        return
    if isinstance(holder, dict):
        for key, item in list(holder.items()):
            is_hidden = depth == 0 and key in ("_parameters", "_buffers")
            yield from contents(item, name if is_hidden else f"{name}.{key}".lstrip("."), depth + 1)
    elif isinstance(holder, list | tuple | deque):
        for index, item in enumerate(list(holder)):
            if not isinstance(item, str | int | float):  # a vocabulary may be long
                yield from contents(item, f"{name}.{index}", depth + 1)
    elif depth == 1 and hasattr(holder, "__dict__") and not callable(holder) and not isinstance(holder, torch.Tensor):
        yield from contents(vars(holder), name, depth + 1)


class Attributes:
    """Copies of the modules' dicts, and of the containers in them."""

    def __init__(self) -> None:
        self._modules: dict[int, tuple[str, Any]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}

    def keep(self, path: str, module: Any) -> list[tuple[str, Any]]:
        """Returns what the module holds, unless it is known already."""
        if id(module) in self._modules:
            return []
        self._modules[id(module)] = path, module
        found = list(contents(vars(module), path))
        for _, item in found:
            if isinstance(item, dict | list | deque | set):
                self._copies.setdefault(id(item), (item, dict(item) if isinstance(item, dict) else list(item)))
        return found

    def now(self) -> Iterator[tuple[str, Any]]:
        for path, module in self._modules.values():
            yield from contents(vars(module), path)

    def restore(self) -> None:
        """A dict is never empty on the way, since another thread may be running the model."""
        for container, before in self._copies.values():
            if isinstance(container, dict):
                for key in [key for key in container if key not in before]:
                    del container[key]
                for key, item in before.items():
                    if key not in container or container[key] is not item:
                        container[key] = item
            elif isinstance(container, set):
                container.intersection_update(before)
                container.update(before)
            elif len(container) != len(before) or any(a is not b for a, b in zip(container, before)):
                container.clear()
                container.extend(before)
