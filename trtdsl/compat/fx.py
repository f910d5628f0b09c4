"""`torch.fx.wrap`, which does nothing here."""

from typing import TYPE_CHECKING

from ..errors import missing_from
from .torch_shims import unchanged as wrap

__all__ = ["wrap"]

if not TYPE_CHECKING:
    __getattr__ = missing_from("trtdsl.fx")
