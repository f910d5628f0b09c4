"""Running an engine on uint8 frames of any size, which the GPU scales, pads and normalises."""

from .placement import Placement
from .runner import FrameRunner

__all__ = ["FrameRunner", "Placement"]
