"""Faults in the kernels that RTX writes for reductions, softmaxes and norms."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...backend.layers import VIEWS
from ...graph import Node, View
from .kinds import MOVING, POINTWISE, PRODUCTS, UNROLLED, telling_sizes, users

_REDUCING = {"REDUCE", "SOFTMAX", "NORMALIZATION", "MATRIX_MULTIPLY"}


def faults(view: View) -> set[Node]:
    """The nodes whose results must be gathered, at the sizes of any default profile."""
    nodes = [node for node in view.live if node.kind in _REDUCING]
    if not nodes:
        return set()

    def shapes() -> list[tuple[tuple[int, ...], ...]]:
        return [(tuple(node.inputs[0].shape), tuple(node.outputs[0].shape)) for node in nodes]

    found, tried, reducing = set[Node](), [], {node for node in nodes if node.kind == "REDUCE"}
    for point in telling_sizes(view):
        sizes = dict(zip(nodes, view.graph.read_at(shapes, point) or shapes()))
        lengths = {node: _length(node, sizes[node][0]) for node in nodes}
        short = {node for node in nodes if 0 < lengths[node] <= UNROLLED}
        # A product is written as a reduction only where its result is a vector.
        kernels = [node for node in nodes if node.kind != "MATRIX_MULTIPLY" or 1 in (1, 1, *sizes[node][1])[-2:]]
        reducing.update(node for node in kernels if node.kind == "MATRIX_MULTIPLY")
        if (short, kernels) not in tried:
            tried.append((short, kernels))
            fused = _fused(view, short, kernels)
            found |= {*_confused_slices(view, short, fused, kernels), *_confused_views(view, fused)}
        for node in short:
            if node.kind == "SOFTMAX" and lengths[node] == 1:  # attention then weighs only the value's first feature
                found.update(node for user in users(view, node) if user.kind in PRODUCTS)
    for node in reducing:  # a strided slice is moved before it, but its result keeps the old shape
        found.update(node for user in users(view, node, {"SLICE"}) if user.kind == "SLICE" and _may_stride(user))
    return found


def _may_stride(node: Node) -> bool:
    """A flip counts too: one of the reduced axis goes wrong."""
    return any(raw is not None for raw in node.inputs[3:4]) or not set(node.layer.stride) <= {0, 1}


def _length(node: Node, shape: tuple[int, ...]) -> int:
    """How many elements go into each result, or 0 if that isn't known."""
    if node.kind == "MATRIX_MULTIPLY":
        return max(shape[-2 if node.layer.op0.name == "TRANSPOSE" else -1], 0)
    return math.prod(max(size, 0) for axis, size in enumerate(shape) if node.layer.axes >> axis & 1)


def _fused(view: View, short: set[Node], kernels: list[Node]) -> list[Node]:
    """The nodes that these kernels compute as they read their inputs, in order."""

    def is_fused(node: Node) -> bool:
        return node.kind in POINTWISE or node.kind in MOVING or node in short or _may_start_at_zero(node)

    fused: set[Node] = set()
    pending = list(kernels)
    while pending:
        makers = {view.makers[raw] for raw in pending.pop().reads if raw in view.makers}
        pending += (new := set(filter(is_fused, makers - fused)))
        fused |= new
    return list(filter(fused.__contains__, view.ordered()))


def _confused_slices(view: View, short: set[Node], fused: list[Node], kernels: list[Node]) -> Iterator[Node]:
    """On the way into a reduction, a slice that starts at 0 is taken for the whole tensor if that is read too."""
    # For each tensor, a bit for every tensor that the kernel loads for it, and for those that it loads through a slice.
    loads: dict[Any, int] = {}
    sliced: dict[Any, int] = defaultdict(int)
    for node in fused:
        result, operands = node.outputs[0], node.reads
        for raw in operands:
            is_data = raw not in view.makers or view.makers[raw].kind not in ("CONSTANT", "SHAPE")
            loads.setdefault(raw, is_data << len(loads))
        loads[result] = 0
        for raw in operands:
            if node.kind not in MOVING and any(sliced[raw] & loads[other] for other in operands if other is not raw):
                sliced[raw] = 0
                yield view.makers[raw]
            loads[result] |= loads[raw]
            sliced[result] |= sliced[raw]
        if node in short and node.kind in ("SOFTMAX", "NORMALIZATION"):  # it reads its input both ways itself
            sliced[result] = 0
            yield node
        elif node in short or _may_start_at_zero(node):
            sliced[result] = loads[result]
        elif node.kind == "SLICE" and any(node.layer.start):  # it loads its own elements
            loads[result] = 1 << len(loads)

    # Reductions that run side by side may share a kernel, and so their loads.
    inputs = {raw: loads.setdefault(raw, 1 << len(loads)) for node in kernels for raw in node.reads}
    outside = set(view.nodes).difference(fused)
    for node in filter(_may_start_at_zero, fused):
        onward = {each.outputs[0] for each in (node, *view.downstream(node.outputs, outside.__contains__))}
        if any(loads[node.outputs[0]] & bits for raw, bits in inputs.items() if raw not in onward):
            yield node


def _confused_views(view: View, fused: list[Node]) -> Iterator[Node]:
    """There too, views of a tensor that are broadcast along different axes are taken for one, as in `x - x.mT`."""
    # For each tensor, those that the kernel loads for it, each with the last view on its way that can be broadcast.
    routes: dict[Any, set[tuple[Any, Node | None]]] = {}
    data = view.data_nodes()
    for node in fused:
        result = node.outputs[0]
        loaded = {raw for raw in node.reads if raw not in view.makers or view.makers[raw] in data}
        operands = [routes.get(raw, {(raw, None)} if raw in loaded else set()) for raw in node.reads]
        pairs = (pair for both in itertools.combinations(operands, 2) for pair in itertools.product(*both))
        is_product = node.kind == "MATRIX_MULTIPLY"  # a short one becomes element-wise layers, on views of its own
        if node.kind not in MOVING and any(a is b and (is_product or one is not two) for (a, one), (b, two) in pairs):
            routes[result] = set()
            yield node
        elif node.kind in VIEWS and 1 in tuple(result.shape):
            routes[result] = {(source, node) for source, _ in operands[0]}
        else:
            routes[result] = set().union(*operands)


def _may_start_at_zero(node: Node) -> bool:
    """A gather with one scalar index becomes a slice. A slice with a stride of 0 is a broadcast, which is sound."""
    if node.kind != "SLICE":
        return node.kind == "GATHER" and not len(node.inputs[1].shape)
    _, start, _, stride = [*node.inputs, None, None, None][:4]
    return (start is not None or not any(node.layer.start)) and (stride is not None or all(node.layer.stride))
