"""Finding and removing what `parametrizations` added."""

from typing import TYPE_CHECKING

from ...errors import ArgumentError, missing_from
from ...ops.base import choice
from ..module import Module
from .computed import M, freeze

__all__ = ["is_parametrized", "remove_parametrizations"]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether a function of `parametrizations` was applied to this tensor of the module, or with no name, to any."""
    names = getattr(module, "parametrizations", ())
    return len(names) > 0 if tensor_name is None else tensor_name in names


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes the tensor a plain parameter again, with the value that it has now. It can't be given its original."""
    choice("leave_parametrized", leave_parametrized, [True])
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{type(module).__name__}'s {tensor_name} has no parametrization to remove")
    freeze(module, tensor_name)
    delattr(vars(module)["parametrizations"], tensor_name)
    if not is_parametrized(module):
        delattr(module, "parametrizations")
    return module


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
