"""The one name of `torch.onnx` that models mention. `td.from_onnx` reads ONNX files."""

from typing import TYPE_CHECKING

from .errors import missing_from

__all__ = ["is_in_onnx_export"]


def is_in_onnx_export() -> bool:
    """Always false, so that a model takes its eager path."""
    return False


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
