"""Rewrites of activation functions."""

from collections.abc import Callable
from typing import Any

from ..backend import trt
from ..graph import Graph, Tensor

# A minimax fit of atanh(erf(x / √2)) / x in x². GELU is then within 2.6e-5, where its usual tanh form is within 5e-4
# and rounding 1 + erf to fp16 costs up to 2.4e-4 · |x|.
_FIT = (0.7975078, 0.03700566, -0.00035152)


def gelu_by_tanh(network: Graph, raw: Any, kind: Any, **settings: Any) -> Callable[[], Tensor] | None:
    """Exact GELU to within 16-bit rounding, through the GPU's tanh instruction, which is far cheaper than erf."""
    if kind != trt.ActivationType.GELU_ERF or raw.dtype.itemsize != 2:
        return None

    def emit() -> Tensor:
        x = network.wrap(raw)
        wide = x.float()
        square = (wide * wide).clamp(max=36.0)  # past that the fit turns round, and tanh is 1 already
        half = wide * 0.5
        return (half + half * (wide * (_FIT[0] + square * (_FIT[1] + square * _FIT[2]))).tanh()).to(x.dtype)

    return emit
