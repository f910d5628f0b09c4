"""Counting floating-point operations as torch's FlopCounterMode does: two for each multiply-add of a product."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..graph import Node, View


def count_flops(view: View, nodes: list[Node], sizes: Mapping[str, int] | None = None) -> list[int] | None:
    """Each node's FLOPs with the Dims at these sizes, or at `opt`. None if the network is invalid there."""

    def count() -> list[int]:
        bodies = list(_loop_bodies(view))
        return [2 * _multiply_adds(node) * math.prod(n for body, n in bodies if node in body) for node in nodes]

    return view.graph.read_at(count, sizes)


def _shape(raw: Any) -> list[int]:
    return [max(size, 0) for size in raw.shape]  # a size that depends on the data counts for nothing


def _multiply_adds(node: Node) -> int:
    kind, layer = node.kind, node.layer
    if kind in ("CONVOLUTION", "DECONVOLUTION"):
        x, y = _shape(node.inputs[0]), _shape(node.outputs[0])
        positions, channels = (y, x[1]) if kind == "CONVOLUTION" else (x, y[1])
        return int(math.prod(positions) * math.prod(layer.kernel_size_nd) * (channels // layer.num_groups))
    if kind == "MATRIX_MULTIPLY":
        return math.prod(_shape(node.outputs[0])) * _shape(node.inputs[0])[-2 if layer.op0.name == "TRANSPOSE" else -1]
    if kind == "EINSUM" and len(node.inputs) > 1:
        terms = layer.equation.replace(" ", "").partition("->")[0].split(",")
        return math.prod({c: n for term, raw in zip(terms, node.inputs) for c, n in zip(term, _shape(raw))}.values())
    if kind == "ATTENTION_OUTPUT":
        query, key, value = map(_shape, node.inputs[:3])
        return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return 0


def _loop_bodies(view: View) -> Iterator[tuple[set[Node], int]]:
    """Each loop's nodes, and how often it goes round: once for each slice of what it iterates over."""
    for boundary in view.boundaries.values():
        for iterator in [node for node in boundary if node.kind == "ITERATOR"][-1:]:
            entries = [node.outputs[0] for node in boundary if node.kind in ("ITERATOR", "RECURRENCE")]
            yield view.downstream(entries, boundary.__contains__), _shape(iterator.inputs[0])[iterator.layer.axis]
