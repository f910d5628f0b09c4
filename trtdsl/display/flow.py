"""The nodes through which a network's data flows, and their names."""

from typing import Any

from ..backend import layers
from ..backend.datatypes import from_trt
from ..errors import UnsupportedError
from ..graph import Node, View

_NAMES = {
    "sum": "add", "prod": "mul", "matrix_multiply": "matmul", "concatenation": "cat", "shuffle": "reshape",
    "convolution": "conv", "deconvolution": "conv_transpose", "attention_output": "attention", "select": "where",
}  # fmt: skip
_REDUCTIONS = {"avg": "mean", "max": "amax", "min": "amin"}


def lineage(path: str) -> list[str]:
    """A module's parents, from the outermost, and then the module itself."""
    parts = path.split(".") if path else []
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def type_name(raw: Any) -> str:
    try:
        return from_trt(raw.dtype).name
    except UnsupportedError:  # a raw layer may give a type that our tensors can't hold
        return str(raw.dtype.name.lower())


def data_flow(view: View) -> list[Node]:
    """What lies between inputs and outputs, in order. Weights, sums of sizes and unused layers are left out."""
    ends = filter(None, map(view.makers.get, layers.outputs(view.graph.raw)))
    shown = view.upstream(ends, {node for node in view.nodes if node.kind == "SHAPE"}) & view.data_nodes()
    return [node for node in view.ordered() if node in shown and node.outputs]


def operation(node: Node) -> str:
    """A node's job, as torch would name it."""
    if node.call:
        return node.call.kernel.name
    kind, layer = node.kind.lower(), node.layer
    if kind == "reduce":
        return str(_REDUCTIONS.get(layer.op.name.lower(), layer.op.name.lower()))
    if kind == "pooling":
        return f"{layer.type.name.lower()}_pool"
    if kind in ("activation", "elementwise", "unary"):
        kind = (layer.type if kind == "activation" else layer.op).name.lower()
    return _NAMES.get(kind, kind)
