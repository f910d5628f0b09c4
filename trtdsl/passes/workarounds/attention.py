"""Faults in attention in fp16, however it is written."""

from collections.abc import Iterator
from typing import Any

from ...graph import Node, View
from .kinds import FLOATS, users

_LONGEST_FUSED = 256  # features of a head


def _scores(view: View) -> Iterator[tuple[Node, Node]]:
    """Each product of queries and keys, with its softmax."""
    for node in view.live:
        if node.kind == "MATRIX_MULTIPLY" and node.outputs[0].dtype.name == "HALF":
            for softmax in {user for user in users(view, node) if user.kind == "SOFTMAX"}:
                if any(user.kind == "MATRIX_MULTIPLY" for user in users(view, softmax)):
                    yield node, softmax


def long_heads(view: View) -> dict[Node, set[Node]]:
    """Outside a fused kernel, such scores lose digits or overflow. Each softmax comes with the nodes that make them."""
    found = {}
    for node, softmax in _scores(view):
        length = node.inputs[0].shape[-2 if node.layer.op0.name == "TRANSPOSE" else -1]
        if length > _LONGEST_FUSED and view.data_nodes().issuperset(filter(None, map(view.makers.get, node.inputs))):
            scores = {node} | view.downstream(node.outputs, lambda reader: not _is_arithmetic(reader))
            if view.makers[softmax.inputs[0]] in scores:
                found[softmax] = scores
    return found


def _is_arithmetic(node: Node) -> bool:
    return node.kind in ("ELEMENTWISE", "CAST") and node.outputs[0].dtype.name in FLOATS


def with_shared_keys(view: View) -> set[Node]:
    """On three axes, keys from an earlier attention are read across samples if their transposition has another use."""

    def is_shared(keys: Any) -> bool:
        maker = view.makers.get(keys)
        source = maker.inputs[0] if maker and maker.kind == "SHUFFLE" else keys
        return len(keys.shape) == 3 and len(list(_transposed_uses(view, source))) > 1

    return {node for node, _ in _scores(view) if is_shared(node.inputs[1])}


def _transposed_uses(view: View, raw: Any) -> Iterator[Any]:
    """RTX merges equal transpositions, so each counts as often as it is read."""
    for node in filter(view.live.__contains__, set(view.readers[raw])):
        if node.kind == "MATRIX_MULTIPLY":
            operands = zip(node.inputs, (node.layer.op0, node.layer.op1))
            yield from (operand for operand, op in operands if operand is raw and op.name == "TRANSPOSE")
        elif node.kind == "SHUFFLE":
            yield from filter(view.live.__contains__, view.readers[node.outputs[0]])
            yield from (result for result in node.outputs if result.is_network_output)
