"""Computes a real INetworkDefinition with torch, layer by layer. Importing this package imports torch."""

from .simulator import Simulator
from .steps import Call

__all__ = ["Call", "Simulator"]
