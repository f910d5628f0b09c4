"""Faults in attention in fp16, however it is written."""

from collections.abc import Iterator
from typing import Any

from ...graph import Node, View
from .kinds import users

_LONGEST_FUSED = 256  # features of a head


def _scores(view: View) -> Iterator[Node]:
    """The products of queries and keys."""
    for node in view.live:
        if node.kind == "MATRIX_MULTIPLY" and node.outputs[0].dtype.name == "HALF":
            softmaxes = (user for user in users(view, node) if user.kind == "SOFTMAX")
            if any(user.kind == "MATRIX_MULTIPLY" for softmax in softmaxes for user in users(view, softmax)):
                yield node


def with_long_heads(view: View) -> Iterator[Node]:
    """Outside a fused kernel, scores are summed in fp16, and the softmax magnifies the error."""
    for node in _scores(view):
        length = node.inputs[0].shape[-2 if node.layer.op0.name == "TRANSPOSE" else -1]
        if length > _LONGEST_FUSED and view.data_nodes().issuperset(filter(None, map(view.makers.get, node.inputs))):
            yield node


def with_shared_keys(view: View) -> Iterator[Node]:
    """On three axes, keys whose transposition has another use get an older kernel, which can scale its result."""
    for node in _scores(view):
        keys, maker = node.inputs[1], view.makers.get(node.inputs[1])
        source = maker.inputs[0] if maker and maker.kind == "SHUFFLE" else keys
        if len(keys.shape) == 3 and len(list(_transposed_uses(view, source))) > 1:
            yield node


def _transposed_uses(view: View, raw: Any) -> Iterator[Any]:
    """RTX merges equal transpositions, so each counts as often as it is read."""
    for node in filter(view.live.__contains__, set(view.readers[raw])):
        if node.kind == "MATRIX_MULTIPLY":
            operands = zip(node.inputs, (node.layer.op0, node.layer.op1))
            yield from (operand for operand, op in operands if operand is raw and op.name == "TRANSPOSE")
        elif node.kind == "SHUFFLE":
            yield from filter(view.live.__contains__, view.readers[node.outputs[0]])
            yield from (result for result in node.outputs if result.is_network_output)
