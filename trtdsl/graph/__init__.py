"""Tensors, and the network that they emit layers into."""

from .graph import Graph, ModuleCall, NodeCall, Rule
from .sizes import Size, SymInt
from .tensor import Tensor
from .value import Value

__all__ = ["Graph", "ModuleCall", "NodeCall", "Rule", "Size", "SymInt", "Tensor", "Value"]
