"""Where an engine may round otherwise than the simulator, and by how much."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph import Node, View

# Relative sizes of noise, several times one rounding, since kernels may also sum in 16 bits and use quick functions.
_NOISE = {"HALF": 4e-3, "BF16": 8e-3, "FLOAT": 1e-5}
_TF32 = 1e-3  # RTX computes fp32 products with 10 bits of mantissa
# What is allowed without measuring: the root mean square of `deviation`, and its largest value.
_FLOORS = {"BF16": (3e-2, 0.3), "HALF": (4e-3, 0.04), "FLOAT": (2e-3, 0.02)}

PRODUCTS = {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "EINSUM", "ATTENTION_OUTPUT", "MOE"}
MOVES = {
    "CAST", "CONCATENATION", "GATHER", "IDENTITY", "PADDING", "SCATTER", "SELECT", "SHUFFLE", "SLICE", "SQUEEZE",
    "UNSQUEEZE",
}  # fmt: skip
_EXACT = MOVES | {"CONSTANT", "DEQUANTIZE", "TOPK", "MAX", "MIN", "NEG", "ABS", "RELU", "CLIP"}
_CHOICES = {"TOPK", "NMS", "MOE", "GREATER", "LESS", "EQUAL", "FLOOR", "CEIL", "ROUND", "SIGN", "FLOOR_DIV"}
_CHOICES |= {"QUANTIZE", "DYNAMIC_QUANTIZE", "THRESHOLDED_RELU", "CUSTOM"}


class Noise(NamedTuple):
    """Standard deviations: a share of each value, and a share of the tensor's mean size, which models cancellation."""

    relative: float
    absolute: float


def _names(node: Node) -> set[str]:
    """Its kind, and the function that it applies."""
    function = getattr(node.layer, "type" if node.kind in ("ACTIVATION", "POOLING") else "op", None)
    return {node.kind, getattr(function, "name", "")}


def by_tensor(view: View) -> dict[Any, Noise]:
    """The noise of each tensor that is rounded. Exact layers get none, so that `x == x.max()` keeps its meaning."""
    data, noises = view.data_nodes(), {}
    for node in view.live:
        for raw in node.outputs if _names(node).isdisjoint(_EXACT) else ():
            kind = raw.dtype.name
            # Arithmetic on sizes is in fp32, and often ends in an index.
            if kind in _NOISE and (node in data or kind != "FLOAT"):
                size = max(_NOISE[kind], _TF32 * (node.kind in PRODUCTS | {"CUSTOM"}))
                noises[raw] = Noise(size, size * (node.kind in PRODUCTS | {"CUSTOM", "NORMALIZATION"}))
    return noises


def after_choices(view: View, noisy: Sequence[Any]) -> set[Any]:
    """The tensors that can jump when rounding tips a close call, as in top-k, NMS or quantization."""

    def chooses(node: Node) -> bool:
        truncates = node.kind == "CAST" and node.outputs[0].dtype.name not in _NOISE
        return truncates or not _names(node).isdisjoint(_CHOICES)

    choices = [node for node in view.downstream(noisy, lambda node: node.kind == "SHAPE") if chooses(node)]
    results = [raw for node in choices for raw in node.outputs]
    later = view.downstream(results, lambda node: node.kind == "SHAPE")
    return {*results, *(raw for node in later for raw in node.outputs)}


def floor(view: View) -> tuple[float, float]:
    """That of the network's coarsest float type."""
    types = {raw.dtype.name for node in view.live for raw in node.outputs}
    return next((limits for kind, limits in _FLOORS.items() if kind in types), _FLOORS["FLOAT"])
