"""Tensors, the network that they emit layers into, and the view of it that later stages read."""

from .graph import Graph
from .records import NodeCall, Operation, Origin, Scope
from .sizes import Size, SymInt
from .tensor import Tensor
from .trace import ModuleCall, Site, Trace
from .value import Value
from .view import Node, View

__all__ = [
    "Graph", "ModuleCall", "Node", "NodeCall", "Operation", "Origin", "Scope", "Site", "Size", "SymInt", "Tensor",
    "Trace", "Value", "View",
]  # fmt: skip
