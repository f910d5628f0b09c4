"""Keeping TensorRT-RTX from what it gets wrong. docs/tested.md describes the faults."""

import functools
from collections.abc import Iterable

from ... import backend
from ...backend import trt
from ...backend.layers import FLOATS
from ...graph import Node, Tensor, View
from . import attention, branches, clips, collisions, convolutions, digits, products, reductions, weights
from .barriers import gathered, negated_twice
from .kinds import at_each_size

_SIGNED = FLOATS | {"INT32", "INT64"}


def apply(view: View) -> None:
    """It may run again after outputs are added."""
    if not backend.fuses_soundly():
        _avoid_fusions(view)
        if collisions.avoid(view):
            _avoid_fusions(view)


def _avoid_fusions(view: View) -> None:
    coarse = {node: set[Node]() for node in view.live if digits.is_coarse_gelu(node)} | digits.long_heads(view)
    for node in _in_order(filter(_may_round_otherwise, coarse)):
        view.replace(node.outputs[0], functools.partial(digits.in_fp32, view, node, coarse[node]))
    for nodes in sorted(digits.coarse_attentions(view), key=lambda nodes: nodes[-1].place):
        if all(map(_may_round_otherwise, nodes)):
            view.replace(nodes[-1].outputs[0], functools.partial(digits.fused, view, nodes))
    for node in _in_order(filter(_may_round_otherwise, convolutions.long_sums(view))):
        view.replace(node.outputs[0], functools.partial(convolutions.in_parts, view, node))
    copies = attention.sharing(view)
    for node in _in_order(copies):
        view.replace(node.outputs[0], functools.partial(_with_own_operands, view, node, copies[node]))
    for node, index in sorted(weights.stored_twice(view), key=lambda found: found[0].place):
        view.replace(node.outputs[0], functools.partial(_with_transposed_weights, view, node, index))
    confused = reductions.faults(view).union(
        attention.transposed_later(view), convolutions.long_strides(view), clips.dropped_bounds(view)
    )
    for node in _in_order(confused | at_each_size(view, convolutions.single_positions)):
        if node.outputs[0].dtype.name in _SIGNED | {"BOOL"} and len(node.outputs[0].shape) < trt.Dims.MAX_DIMS:
            view.replace(node.outputs[0], functools.partial(gathered, view, node.outputs[0]))
    for node in _in_order(products.faults(view)):
        if node.outputs[0].dtype.name in _SIGNED and not _is_negated_already(view, node):
            view.replace(node.outputs[0], functools.partial(negated_twice, view, node.outputs[0]))
    stored = branches.unwritten(view)
    for node in _in_order(stored):
        if node.outputs[0].dtype.name in _SIGNED:
            view.branch(node.outputs[0], functools.partial(negated_twice, view, node.outputs[0]), stored[node])


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.place)


def _may_round_otherwise(node: Node) -> bool:
    """ONNX and raw layers keep their types and their order of sums."""
    return bool(node.origin.scope.precision) and not node.origin.by_hand


def _with_own_operands(view: View, node: Node, copies: dict[int, int]) -> Tensor:
    """The nth copy is negated 2n times, since RTX merges equal layers."""
    operands = [[node.inputs[0], node.layer.op0], [node.inputs[1], node.layer.op1]]
    for index, number in copies.items():
        raw, op = operands[index]
        if op.name == "TRANSPOSE":
            raw, op = view.graph.wrap(raw).mT.raw, trt.MatrixOperation.NONE
        for _ in range(number):
            raw = negated_twice(view, raw).raw
        operands[index] = [raw, op]
    return view.graph.emit("matrix_multiply", *operands[0], *operands[1])


def _with_transposed_weights(view: View, node: Node, index: int) -> Tensor:
    """RTX folds the negations into the weights, and without them would fold the transposition into the product."""
    operands = [[node.inputs[0], node.layer.op0], [node.inputs[1], node.layer.op1]]
    transposed = negated_twice(view, view.graph.wrap(node.inputs[index]).mT.raw)
    operands[index] = [transposed.raw, trt.MatrixOperation.TRANSPOSE if index else trt.MatrixOperation.NONE]
    return view.graph.emit("matrix_multiply", *operands[0], *operands[1])


def _is_negated_already(view: View, node: Node) -> bool:
    following = view.value_readers(node.outputs[0])
    return any(all(map(_is_negation, nodes)) for nodes in (following, [node, view.makers.get(node.reads[0])]))


def _is_negation(node: Node | None) -> bool:
    return node is not None and node.kind == "UNARY" and node.layer.op.name == "NEG"
