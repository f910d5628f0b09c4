"""Running engines, and their files."""

from .engine import Engine, load

__all__ = ["Engine", "load"]
