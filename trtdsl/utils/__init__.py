"""The part of `torch.utils` that models import."""

from typing import TYPE_CHECKING

from ..errors import missing_from
from . import checkpoint

__all__ = ["checkpoint"]

if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
