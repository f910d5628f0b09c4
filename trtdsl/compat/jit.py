"""The names of `torch.jit` that models mention. Nothing is scripted."""

from typing import TYPE_CHECKING, Any, Final

from ..errors import missing_from
from .torch_shims import unchanged

__all__ = [
    "Final",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "unused",
]

script = script_if_tracing = ignore = unused = export = unchanged


def is_scripting() -> bool:
    """Always false, so that a model takes its eager path."""
    return False


is_tracing = is_scripting


def annotate(the_type: Any, the_value: Any) -> Any:
    """Returns `the_value`."""
    return the_value


if not TYPE_CHECKING:
    __getattr__ = missing_from("trtdsl.jit")
