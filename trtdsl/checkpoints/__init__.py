"""Reading weights from wherever people keep them, and fitting them to a model's keys."""

from .checkpoint import Checkpoint
from .matching import Match, match
from .reading import read_checkpoint

__all__ = ["Checkpoint", "Match", "match", "read_checkpoint"]
