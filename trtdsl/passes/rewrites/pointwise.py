"""Rewrites of activation functions."""

from ...graph import Node, Tensor, View
from ..reading import is_16_bit
from .matching import Match

# A minimax fit of atanh(erf(x / √2)) / x in x². GELU is then within 2.6e-5, where its usual tanh form is within 5e-4
# and rounding 1 + erf to fp16 costs up to 2.4e-4 · |x|.
_FIT = (0.7975078, 0.03700566, -0.00035152)


def gelu_by_tanh(view: View, node: Node) -> Match | None:
    """Exact GELU to within 16-bit rounding, through the GPU's tanh instruction, which is far cheaper than erf."""
    if node.layer.type.name != "GELU_ERF" or not is_16_bit(node.inputs[0]):
        return None

    def emit() -> Tensor:
        x = view.graph.wrap(node.inputs[0])
        wide = x.float()
        square = (wide * wide).clamp(max=36.0)  # past that the fit turns round, and tanh is 1 already
        half = wide * 0.5
        return (half + half * (wide * (_FIT[0] + square * (_FIT[1] + square * _FIT[2]))).tanh()).to(x.dtype)

    return Match(emit)
