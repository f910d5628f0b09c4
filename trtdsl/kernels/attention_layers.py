"""Finding the layers of an attention, whether `scaled_dot_product_attention` or the model's own code emitted them."""

from typing import Any, NamedTuple

import numpy as np

from ..backend import layers
from ..backend.layers import FLOATS
from ..graph import Node, View
from ..passes.reading import operations
from .attention import Attention, Numbers
from .buffers import Buffer, Operand
from .claims import Claims
from .constants import constant_of, scalar_of
from .fusion import Fusion
from .indexing import Shape, require

_WIDEST = 128  # channels of a head
_MASKING = ("CAST", "ELEMENTWISE", "REDUCE", "SELECT", "SHUFFLE", "UNARY")


class Layers(NamedTuple):
    """`softmax(queries @ keys * scale + bias) @ values * gain`, as ITensors. The last node is the second product."""

    nodes: list[Node]
    queries: Any
    keys: Any
    keys_are_transposed: bool
    values: Any
    scale: float
    bias: Any
    gain: Any


def _is(node: Node, op: str) -> bool:
    return node.kind == "ELEMENTWISE" and node.layer.op.name == op


def _find(view: View, last: Node) -> Layers | None:
    """The attention that ends in this matrix product, if nothing else reads what lies within it."""
    nodes, scale = list[Node](), 1.0

    def peeled(raw: Any, casts: bool = True) -> Any:
        """The tensor before any casts and scalings."""
        nonlocal scale
        while node := view.makers.get(raw):
            if _is(node, "PROD") or _is(node, "DIV"):
                factor = scalar_of(view, node.inputs[1])
                if not factor or tuple(node.inputs[0].shape) != tuple(raw.shape):
                    break
                scale *= factor if _is(node, "PROD") else 1 / factor
            elif node.kind != "CAST" or not casts or node.inputs[0].dtype.name not in FLOATS:
                break
            nodes.append(node)
            raw = node.inputs[0]
        return raw

    softmax = view.makers.get(peeled(last.inputs[0]))
    rank = len(last.outputs[0].shape)
    if not softmax or softmax.kind != "SOFTMAX" or softmax.layer.axes != 1 << rank - 1 or scale != 1 or rank < 3:
        return None
    nodes.append(softmax)
    first: Node | None = view.makers.get(peeled(softmax.inputs[0]))
    bias = None
    if first and _is(first, "SUM") and scale == 1:
        nodes.append(first)
        bias, first = first.inputs[1], view.makers.get(peeled(first.inputs[0]))
    if not first or first.kind != "MATRIX_MULTIPLY" or operations(last) != ("NONE", "NONE"):
        return None
    if operations(first) not in (("NONE", "NONE"), ("NONE", "TRANSPOSE")) or not view.is_private([*nodes, first, last]):
        return None
    nodes.append(first)
    queries, keys = (peeled(raw, casts=False) for raw in first.inputs)
    values, gain, gated = last.inputs[1], None, view.makers.get(last.inputs[1])
    if gated and _is(gated, "PROD") and tuple(gated.inputs[1].shape)[-2:] == (1, 1):
        values, gain = gated.inputs
        nodes.append(gated)
    transposed = first.layer.op1.name != "TRANSPOSE"
    return Layers([*nodes, last], queries, keys, transposed, values, scale, bias, gain)


class Attentions:
    """A network's, by their last layers. They claim the others at once, which would look like layers of their own."""

    def __init__(self, claims: Claims) -> None:
        found = {node: _find(claims.view, node) for node in claims.free if node.kind == "MATRIX_MULTIPLY"}
        self.found = {node: each for node, each in found.items() if each and set(each.nodes) <= claims.free}
        claims.free -= {node for each in self.found.values() for node in each.nodes[:-1]}
        self._masks: dict[Any, Buffer] = {}

    def rule(self, claims: Claims, node: Node) -> Fusion:
        found, shapes, result = self.found[node], claims.shapes, node.outputs[0]
        shape, scores, rank = shapes[result], shapes[node.inputs[0]], len(shapes[result])
        require(all(width % 16 == 0 and width <= _WIDEST for width in (shapes[found.queries][-1], shape[-1])))
        lengths = shapes[found.queries][-2], shapes[found.keys][-1 if found.keys_are_transposed else -2]
        require(scores == (*shape[:-2], *lengths))
        require(all(raw.dtype == result.dtype for raw in (found.queries, found.keys, found.values)))

        def operand(raw: Any, swapped: bool = False) -> Operand:
            order = (*range(rank - 2), *((rank - 1, rank - 2) if swapped else (rank - 2, rank - 1)))
            whole = (*shape[:-2], *shapes[raw][-2:])
            return claims.reader.operand(raw, order, whole, np.arange(whole[order[-1]]))

        operands = operand(found.queries), operand(found.keys, found.keys_are_transposed), operand(found.values)
        bias, gain = self._numbers(claims, found.bias, 0, scores), self._numbers(claims, found.gain, 1, scores)
        # A constant mask leaves a factor of ones, for the queries that attend to something.
        after = claims.only_reader(result)
        if (
            after
            and _is(after, "PROD")
            and scalar_of(claims.view, after.inputs[1]) == 1
            and shapes[after.outputs[0]] == shape
        ):
            result, claims.absorbed = after.outputs[0], [after]
        output = Buffer.dense(result, shape, (0, rank - 2, *range(1, rank - 2), rank - 1))
        return Attention(node, [output], *operands, scores, found.scale, bias, gain)

    def _numbers(self, claims: Claims, raw: Any, default: float, scores: Shape) -> Numbers:
        if raw is None:
            return Numbers(default, [])
        if (values := constant_of(claims.view, raw)) is not None:
            return Numbers.spread(values, scores)
        require(not claims.shapes.grows(raw) or claims.shapes.has_batch_at(raw, 0))
        buffer = self._masks.setdefault(_recipe(claims, raw, 6), Buffer.as_it_is(raw, claims.shapes[raw]))
        buffer.twins.append(raw)
        return Numbers.spread(buffer, scores)


def _recipe(claims: Claims, raw: Any, depth: int) -> Any:
    """It is equal for tensors that are computed alike, as the masks of a model's layers are."""
    node, shape = claims.view.makers.get(raw), claims.shapes.get(raw)
    if (scalar := scalar_of(claims.view, raw)) is not None:
        return scalar, raw.dtype, shape
    if not node or not depth or node.kind not in _MASKING or shape is None:
        return raw
    settings = {name: value for name, value in layers.settings(node.layer).items() if name not in ("name", "metadata")}
    reads = node.reads[:1] if node.kind == "SHUFFLE" else node.reads
    return repr(settings), shape, *(_recipe(claims, each, depth - 1) for each in reads)
