"""The names of `torch.compiler` that models mention. Nothing is compiled by torch."""

from typing import TYPE_CHECKING

from .compat.torch_shims import unchanged
from .errors import missing_from

__all__ = ["allow_in_graph", "assume_constant_result", "disable", "is_compiling", "is_dynamo_compiling", "is_exporting"]

allow_in_graph = assume_constant_result = disable = unchanged


def is_compiling() -> bool:
    """Always false, so that a model takes its eager path."""
    return False


is_dynamo_compiling = is_exporting = is_compiling

if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
