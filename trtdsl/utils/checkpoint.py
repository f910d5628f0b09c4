"""Gradient checkpointing, which with no gradients is a plain call."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import missing_from

__all__ = ["checkpoint", "checkpoint_sequential"]

R = TypeVar("R")
_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def checkpoint(function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Calls `function` with the arguments, less torch's own options such as `use_reentrant`."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _OPTIONS})


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Calls each function on the result of the one before."""
    for function in functions:
        input = function(input)
    return input


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
