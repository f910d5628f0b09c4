"""From a network to an engine: options, progress, splitting, caches and tuning."""

from .build import build
from .options import BuildOptions

__all__ = ["BuildOptions", "build"]
