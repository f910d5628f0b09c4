"""What a checkpoint of a whole model says of its modules."""

from functools import cached_property
from typing import Any

import numpy as np

from ..core.dtypes import to_numpy
from .stand_ins import ModuleState, StandIn, attributes_of, plain


class SavedModule:
    """A description of a torch module that was saved whole, or given as an object. None of its code is run."""

    def __init__(self, module: Any) -> None:
        self._fields = attributes_of(module)
        cls = type(module)
        origin = module.origin if isinstance(module, StandIn) else f"{cls.__module__}.{cls.__name__}"
        self.package, _, self.kind = origin.rpartition(".")  # as in "torch.nn.modules.conv" and "Conv2d"

    @cached_property
    def children(self) -> dict[str, "SavedModule"]:
        """Its submodules, in their order."""
        return {name: SavedModule(child) for name, child in self._fields["_modules"].items() if child is not None}

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Its plain attributes, such as `eps`. An object among them is a dict of its own attributes."""
        memo: dict[int, Any] = {}
        return {name: plain(value, memo) for name, value in self._fields.items() if name not in _REGISTRIES}

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        """Its own parameters and buffers."""
        return {name: to_numpy(tensor) for name, tensor in self._own().items()}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of `tensors`, without reading their values."""
        return {name: tuple(tensor.shape) for name, tensor in self._own().items()}

    def _own(self) -> dict[str, Any]:
        found = {**self._fields.get("_parameters", {}), **self._fields.get("_buffers", {})}
        return {name: tensor for name, tensor in found.items() if tensor is not None}

    def __repr__(self) -> str:
        return f"<SavedModule {self.package}.{self.kind}>"


_REGISTRIES = "_modules", "_parameters", "_buffers"


def module_at(tree: Any, entry: str | None) -> SavedModule | None:
    """The module whose state dict has this dotted name in a checkpoint's contents."""
    for step in entry.split(".") if entry else ():
        if module := _described(tree):
            tree = module.children.get(step)
            continue
        items = enumerate(tree) if isinstance(tree, list | tuple) else tree.items() if hasattr(tree, "items") else ()
        tree = next((item for key, item in items if str(key) == step), None)
    return _described(tree)


def _described(value: Any) -> SavedModule | None:
    if isinstance(value, SavedModule):
        return value
    module = value.saved if isinstance(value, ModuleState) else value
    return SavedModule(module) if "_modules" in attributes_of(module) else None
