"""Faults in attention in 16 bits, however it is written."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...backend.layers import VIEWS
from ...graph import Node, View
from .kinds import POINTWISE, after, users


def scores_of(view: View, types: set[str]) -> Iterator[tuple[Node, Node]]:
    """Each product of queries and keys in one of these types, with its softmax."""
    for node in view.live:
        if node.kind == "MATRIX_MULTIPLY" and node.outputs[0].dtype.name in types:
            for softmax in {user for user in users(view, node) if user.kind == "SOFTMAX"}:
                if any(user.kind == "MATRIX_MULTIPLY" for user in users(view, softmax)):
                    yield node, softmax


def transposed_later(view: View) -> Iterator[Node]:
    """The results of linear layers that follow an attention, and whose features are then moved off the last axis.

    RTX keeps an attention's rows in the order of the tokens through the layers after it, and it moves such a
    transposition in front of the linear layer. Where it does both, it reads the first sample in place of the others.
    """
    following = after(view, {"SOFTMAX"}, POINTWISE | VIEWS | {"MATRIX_MULTIPLY", "NORMALIZATION", "REDUCE"})
    data = view.data_nodes() if following else set()

    def operands(node: Node) -> list[Node]:
        return [view.makers[raw] for raw in node.inputs if view.makers.get(raw) in data]

    for node in following:
        shape = tuple(node.inputs[0].shape)
        if node.kind == "SHUFFLE" and len(shape) == 3 and shape[0] != 1 and node.layer.first_transpose[2] != 2:
            maker = product = view.makers[node.inputs[0]]
            while product.kind == "ELEMENTWISE" and len(operands(product)) == 1:
                (product,) = operands(product)
            is_linear = product.kind == "MATRIX_MULTIPLY" and len(operands(product)) == 1
            if is_linear and product.outputs[0].dtype.name != "FLOAT":
                yield maker


def sharing(view: View) -> dict[Node, dict[int, int]]:
    """The products of attentions that share a tensor. For each operand that must be a copy, which copy it is.

    One of RTX's kernels takes no strides, and is run even if another attention has chosen a tensor's layout. Keys
    from an earlier attention also lose their layout if their transposition has another use.
    """
    reads: dict[Any, list[tuple[Node, Node, int]]] = defaultdict(list)
    results = set()
    found: dict[Node, dict[int, int]] = defaultdict(dict)
    for scores, softmax in sorted(scores_of(view, {"HALF"}), key=lambda pair: pair[0].place):
        weighted = [user for user in users(view, softmax) if user.kind == "MATRIX_MULTIPLY"]
        results |= {node.outputs[0] for node in weighted}
        for node, index in [(scores, 0), (scores, 1), *((node, 1) for node in weighted)]:
            reads[_source(view, node.inputs[index])].append((softmax, node, index))
        if _has_shared_transposition(view, scores.inputs[1]):
            found[scores][1] = 1
    for source, uses in reads.items():
        attentions = list(dict.fromkeys(softmax for softmax, _, _ in uses))
        if len(attentions) > 1 or source in results:
            for softmax, node, index in uses:
                found[node][index] = attentions.index(softmax) + 1
    return found


def _source(view: View, raw: Any) -> Any:
    """The tensor that it is a view, a part or a multiple of. RTX merges equal layers, so those may be shared too."""
    while node := view.makers.get(raw):
        second = view.makers.get(node.inputs[1]) if node.kind in ("ELEMENTWISE", "GATHER") else None
        if getattr(second, "kind", "") != "CONSTANT" and node.kind not in VIEWS | {"CAST", "SLICE"}:
            break
        raw = node.inputs[0]
    return raw


def _has_shared_transposition(view: View, keys: Any) -> bool:
    maker = view.makers.get(keys)
    source = maker.inputs[0] if maker and maker.kind == "SHUFFLE" else keys
    return len(keys.shape) == 3 and len(list(_transposed_uses(view, source))) > 1


def _transposed_uses(view: View, raw: Any) -> Iterator[Any]:
    """RTX merges equal transpositions, so each counts as often as it is read."""
    for node in set(view.live_readers(raw)):
        if node.kind == "MATRIX_MULTIPLY":
            operands = zip(node.inputs, (node.layer.op0, node.layer.op1))
            yield from (operand for operand, op in operands if operand is raw and op.name == "TRANSPOSE")
        elif node.kind == "SHUFFLE":
            yield from view.live_readers(node.outputs[0])
            yield from (result for result in node.outputs if result.is_network_output)
