"""Rewrites of attention, into the forms for which RTX has fewer kernels."""

from typing import Any

from ...graph import Node, Tensor, View
from ...ops.linalg import product
from ...ops.padding import pad
from ..reading import is_16_bit, operations, transposed
from .matching import Match

_ALIGNMENT = 4  # float32 numbers


def transposed_attention(view: View, node: Node) -> Match | None:
    """`v @ weights.mT`, as Ultralytics writes it, is computed as `(weights @ v.mT).mT`, which RTX fuses."""
    weights = transposed(view, node.inputs[1])
    softmax = view.makers.get(weights)
    if not softmax or softmax.kind != "SOFTMAX" or operations(node) != ("NONE", "NONE") or not is_16_bit(weights):
        return None
    if softmax.layer.axes != 1 << len(weights.shape) - 1:
        return None
    return Match(lambda: product(view.graph.wrap(weights), view.graph.wrap(node.inputs[0]).mT).mT)


def scaled_keys(view: View, node: Node) -> Match | None:
    """Self-attention scales its keys in place of its queries. RTX then splits the heads in one kernel, not three."""
    scaling, keys = view.makers.get(node.inputs[0]), node.inputs[1]
    if not scaling or not _has_constant(view, scaling, "PROD") or operations(node) != ("NONE", "TRANSPOSE"):
        return None
    queries, factor = scaling.inputs
    packed = _linear(view, queries)
    if set(factor.shape) != {1} or not is_16_bit(keys) or not packed or packed is not _linear(view, keys):
        return None

    def emit() -> Tensor:
        q, k, scale = map(view.graph.wrap, (queries, keys, factor))
        return product(q, k * scale, transposed=True)

    return Match(emit, [scaling])


def aligned_products(view: View, node: Node) -> Match | None:
    """Linear attention's `q @ (k.mT @ v)` in fp32, where a column of ones gives `v` an odd width. It is padded once,
    where RTX would pad for each product, with a kernel between them."""
    inner = view.makers.get(node.inputs[1])
    if not inner or inner.kind != "MATRIX_MULTIPLY" or {*operations(node), *operations(inner)} != {"NONE"}:
        return None
    tokens, width = tuple(inner.inputs[1].shape)[-2:]
    if inner.outputs[0].dtype.name != "FLOAT" or min(tokens, width) < _ALIGNMENT or width % _ALIGNMENT == 0:
        return None

    def emit() -> Tensor:
        q, k, v = map(view.graph.wrap, (node.inputs[0], *inner.inputs))
        rows, columns = -tokens % _ALIGNMENT, -width % _ALIGNMENT
        return product(q, product(pad(k, (0, rows)), pad(v, (0, columns, 0, rows))))[..., :width]

    return Match(emit, [inner])


def _has_constant(view: View, node: Node, op: str) -> bool:
    """Whether it is this element-wise layer, with a constant on the right."""
    is_op = node.kind == "ELEMENTWISE" and node.layer.op.name == op
    return is_op and getattr(view.makers.get(node.inputs[1]), "kind", "") == "CONSTANT"


def _linear(view: View, raw: Any) -> Node | None:
    """The linear layer with a bias whose result this is a part of, if there is one."""
    while (node := view.makers.get(raw)) and node.kind in ("SHUFFLE", "SLICE", "SQUEEZE"):
        raw = node.inputs[0]
    linear = view.makers.get(node.inputs[0]) if node and _has_constant(view, node, "SUM") else None
    return linear if linear and linear.kind == "MATRIX_MULTIPLY" else None
