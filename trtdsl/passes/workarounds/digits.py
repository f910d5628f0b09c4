"""Layers in which RTX would lose more digits than 16 bits must, and their forms that don't."""

import functools
from collections.abc import Iterator
from typing import Any

from ...backend.layers import FLOATS
from ...graph import Graph, Node, Tensor, View
from ...ops.linalg import product
from ...ops.padding import pad
from ..reading import operations
from .attention import scores_of
from .barriers import gathered
from .kinds import FUSED_FEATURES


def is_coarse_gelu(node: Node) -> bool:
    """RTX rounds erf or tanh to 16 bits before it adds 1, which leaves few digits of GELU's negative side."""
    return node.kind == "ACTIVATION" and "GELU" in node.layer.type.name and node.inputs[0].dtype.name != "FLOAT"


def long_heads(view: View) -> dict[Node, set[Node]]:
    """Outside a fused kernel, such scores lose digits or overflow. Each softmax comes with the nodes that make them."""
    found = {}
    for node, softmax in scores_of(view, {"HALF", "BF16"}):
        if _features(node) >= FUSED_FEATURES.stop and _are_data(view, node.inputs):
            scores = {node} | view.downstream(node.outputs, lambda reader: not _is_arithmetic(reader))
            if view.makers[softmax.inputs[0]] in scores:
                found[softmax] = scores
    return found


def in_fp32(view: View, last: Node, earlier: set[Node]) -> Tensor:
    """A node again, after those of the `earlier` ones that it needs."""

    @functools.cache
    def tensor(raw: Any) -> Tensor:
        node = view.makers.get(raw)
        if node and (node is last or node in earlier):
            return _again(view.graph, node, list(map(tensor, node.inputs)))
        return view.graph.wrap(raw)

    return tensor(last.outputs[0]).to(view.graph.wrap(last.outputs[0]).dtype)


def coarse_attentions(view: View) -> Iterator[list[Node]]:
    """The nodes of each attention whose scores would have 16 bits, but needn't.

    Only one of RTX's kernels keeps them in fp32. It wants an axis of heads, more than one head in all, values as wide
    as the keys, and in fp16 a softmax in fp32. Without the last it even sums in fp16.
    """
    for scores, softmax in scores_of(view, {"HALF", "BF16"}):
        *chain, weighted = nodes = _up_to_a_product(view, scores)
        if weighted.kind != "MATRIX_MULTIPLY" or weighted.inputs[0] is not chain[-1].outputs[0]:
            continue
        rank, features, width = len(scores.outputs[0].shape), _features(scores), weighted.outputs[0].shape[-1]
        is_coarse = rank < 4 or _is_alone(weighted) or features != width or softmax.outputs[0].dtype.name == "HALF"
        if (
            is_coarse
            and features in FUSED_FEATURES
            and width in FUSED_FEATURES
            and [node for node in chain if node.kind == "SOFTMAX"] == [softmax]
            and softmax.layer.axes == 1 << rank - 1
            and operations(scores)[0] == operations(weighted)[0] == "NONE"
            and weighted.outputs[0].dtype == scores.outputs[0].dtype
            and _are_data(view, [scores.inputs[1], weighted.inputs[1]])
            and view.is_private(nodes, ignoring="SHAPE")
        ):
            yield nodes


def fused(view: View, nodes: list[Node]) -> Tensor:
    """One of the `coarse_attentions`, in the form that that kernel takes."""
    scores, *between, weighted = nodes
    rank, features = len(scores.outputs[0].shape), weighted.outputs[0].shape[-1]

    def with_heads(raw: Any) -> Tensor:
        return view.graph.wrap(raw)[(..., *[None] * (4 - rank), slice(None), slice(None))]

    q, k, v = map(with_heads, (*scores.inputs, weighted.inputs[1]))
    k, v = k if operations(scores)[1] == "TRANSPOSE" else k.mT, v.mT if operations(weighted)[1] == "TRANSPOSE" else v
    q, k, v = (pad(x, (0, max(features, _features(scores)) - x.shape[-1])) for x in (q, k, v))
    if _is_alone(weighted):
        q, k, v = (x.expand(*x.shape[:-3], 2, -1, -1) for x in (q, k, v))
    elif rank < 4:  # or RTX would drop the new axis again
        q, k, v = (gathered(view, x.raw) for x in (q, k, v))
    x = product(q, k, transposed=True)
    for before, node in zip(nodes, between):
        x = _again(view.graph, node, [x if raw is before.outputs[0] else with_heads(raw) for raw in node.inputs])
    x = product(x.to(v.dtype), v)
    x = x[..., :1, :, :] if _is_alone(weighted) else gathered(view, x.raw) if rank < 4 else x
    return x[(..., *[0] * (4 - rank), slice(None), slice(features))]


def _again(graph: Graph, node: Node, operands: list[Tensor]) -> Tensor:
    """A node in fp32, on these operands, which may have more leading axes than its own."""
    layer, (first, *rest) = node.layer, ((x.float() if x.is_floating_point() else x).raw for x in operands)
    match node.kind:
        case "ACTIVATION":
            return graph.emit("activation", first, layer.type)
        case "SOFTMAX":
            return graph.emit("softmax", first, axes=layer.axes << operands[0].ndim - len(node.inputs[0].shape))
        case "ELEMENTWISE":
            return graph.emit("elementwise", first, *rest, layer.op)
        case "SELECT":
            return graph.emit("select", first, *rest)
        case "MATRIX_MULTIPLY":
            return graph.emit("matrix_multiply", first, layer.op0, *rest, layer.op1)
    return graph.wrap(first)  # a cast


def _up_to_a_product(view: View, first: Node) -> list[Node]:
    """A node, and a reader of each in turn, up to one that isn't arithmetic or a softmax."""
    nodes = [first]
    while readers := view.value_readers(nodes[-1].outputs[0]):
        nodes.append(readers[0])
        if not _is_arithmetic(readers[0]) and readers[0].kind not in ("SELECT", "SOFTMAX"):
            break
    return nodes


def _is_alone(weighted: Node) -> bool:
    """Whether it is one head of one sample."""
    return set(tuple(weighted.outputs[0].shape)[:-2]) <= {1}


def _features(scores: Node) -> int:
    return int(scores.inputs[0].shape[-2 if operations(scores)[0] == "TRANSPOSE" else -1])


def _are_data(view: View, tensors: list[Any]) -> bool:
    return view.data_nodes().issuperset(filter(None, map(view.makers.get, tensors)))


def _is_arithmetic(node: Node) -> bool:
    return node.kind in ("ELEMENTWISE", "CAST") and node.outputs[0].dtype.name in FLOATS
