"""Computes a real INetworkDefinition with torch, layer by layer. Importing this package imports torch."""

from .simulator import Simulator

__all__ = ["Simulator"]
