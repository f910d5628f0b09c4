"""From a network to an engine: options, progress and caches."""

from .build import build
from .options import BuildKeywords, BuildOptions

__all__ = ["BuildKeywords", "BuildOptions", "build"]
