"""Models that load upstream checkpoints as they are."""

from .catalog import names
from .factory import create, load
from .uint8 import with_uint8_input

__all__ = ["create", "load", "names", "with_uint8_input"]
