"""Faults in the kernels that RTX writes for reductions, softmaxes and norms."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...graph import Node, View
from .kinds import POINTWISE, PRODUCTS, VIEWS, users

_REDUCING = {"REDUCE", "SOFTMAX", "NORMALIZATION", "MATRIX_MULTIPLY"}
_MOVING = VIEWS | {"SLICE", "CONCATENATION"}
_UNROLLED = 7  # RTX may turn a reduction of so few elements into slices and element-wise layers


def faults(view: View) -> set[Node]:
    """The nodes whose results must be gathered. Sizes are taken at `opt`, which gets a profile of its own."""
    nodes = [node for node in view.live if node.kind in _REDUCING]
    if not nodes:
        return set()

    def shapes() -> list[tuple[tuple[int, ...], ...]]:
        return [(tuple(node.inputs[0].shape), tuple(node.outputs[0].shape)) for node in nodes]

    sizes = dict(zip(nodes, view.graph.read_at(shapes) or shapes()))
    lengths = {node: _length(node, sizes[node][0]) for node in nodes}
    short = {node for node in nodes if 0 < lengths[node] <= _UNROLLED}
    # A product is written as a reduction only where its result is a vector.
    kernels = [node for node in nodes if node.kind != "MATRIX_MULTIPLY" or 1 in (1, 1, *sizes[node][1])[-2:]]
    fused = _fused(view, short, kernels)
    found = {*_confused_slices(view, short, fused), *_confused_views(view, fused)}
    for node in nodes:
        if node.kind == "SOFTMAX" and lengths[node] == 1:  # attention then weighs only the value's first feature
            found.update(node for user in users(view, node) if user.kind in PRODUCTS)
        elif node.kind == "REDUCE":  # a strided slice is moved before it, but its result keeps the old shape
            found.update(node for user in users(view, node, {"SLICE"}) if user.kind == "SLICE" and _may_skip(user))
    return found


def _may_skip(node: Node) -> bool:
    return any(raw is not None for raw in node.inputs[3:4]) or not set(node.layer.stride) <= {-1, 0, 1}


def _length(node: Node, shape: tuple[int, ...]) -> int:
    """How many elements go into each result, or 0 if that isn't known."""
    if node.kind == "MATRIX_MULTIPLY":
        return max(shape[-2 if node.layer.op0.name == "TRANSPOSE" else -1], 0)
    return math.prod(max(size, 0) for axis, size in enumerate(shape) if node.layer.axes >> axis & 1)


def _fused(view: View, short: set[Node], kernels: list[Node]) -> list[Node]:
    """The nodes that these kernels compute as they read their inputs, in order."""

    def is_fused(node: Node) -> bool:
        return node.kind in POINTWISE or node.kind in _MOVING or node in short or _may_start_at_zero(node)

    fused: set[Node] = set()
    pending = list(kernels)
    while pending:
        makers = {view.makers[raw] for raw in pending.pop().reads if raw in view.makers}
        pending += (new := set(filter(is_fused, makers - fused)))
        fused |= new
    return list(filter(fused.__contains__, view.ordered()))


def _confused_slices(view: View, short: set[Node], fused: list[Node]) -> Iterator[Node]:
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
            if node.kind not in _MOVING and any(sliced[raw] & loads[other] for other in operands if other is not raw):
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


def _confused_views(view: View, fused: list[Node]) -> Iterator[Node]:
    """There too, a view that is broadcast along other axes than its tensor is taken for it, as in `x - x.mT`."""
    # For each tensor, a bit for every one with an axis of size 1 that it is computed from: without a view, and with.
    plain: dict[Any, int] = {}
    viewed: dict[Any, int] = defaultdict(int)
    data = view.data_nodes()

    def own_bit(raw: Any) -> int:
        return (1 in tuple(raw.shape) and (raw not in view.makers or view.makers[raw] in data)) << len(plain)

    for node in fused:
        result, operands = node.outputs[0], node.reads
        for raw in operands:
            plain.setdefault(raw, own_bit(raw))
        plain[result] = own_bit(result)
        # A short product becomes element-wise layers, on views of its operands.
        reach = {raw: viewed[raw] | plain[raw] * (node.kind == "MATRIX_MULTIPLY") for raw in operands}
        if node.kind not in _MOVING and any(reach[a] & plain[b] for a, b in itertools.permutations(operands, 2)):
            yield node
            continue
        for raw in operands:
            viewed[result] |= viewed[raw] | plain[raw] * (node.kind in VIEWS)
            plain[result] |= plain[raw] * (node.kind not in VIEWS)


def _may_start_at_zero(node: Node) -> bool:
    """A gather with one scalar index becomes a slice. A slice with a stride of 0 is a broadcast, which is sound."""
    if node.kind != "SLICE":
        return node.kind == "GATHER" and not len(node.inputs[1].shape)
    _, start, _, stride = [*node.inputs, None, None, None][:4]
    return (start is not None or not any(node.layer.start)) and (stride is not None or all(node.layer.stride))
