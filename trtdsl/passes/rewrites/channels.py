"""More channels between convolutions, where their number suits RTX's kernels badly."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from ...graph import Node, Tensor, View
from ...ops.conv_layer import convolve
from ..reading import convolution, may_change
from .regions import Region, connected, is_pointwise, is_scalar, pointwise, region_at

_AWKWARD, _PADDED = (72, 80, 88), 96


def padded_channels(view: View, node: Node) -> Region | None:
    """72 to 88 channels become 96, where only convolutions make and read them, and one of those is 3×3."""
    return region_at(view, node, _chains)


def _is_awkward(raw: Any) -> bool:
    return len(raw.shape) == 4 and raw.shape[1] in _AWKWARD


def _is_dense(view: View, node: Node) -> bool:
    found = convolution(view, node) if node.kind == "CONVOLUTION" else None
    return found is not None and found[3].groups == 1 and may_change(node)


def _chains(view: View) -> Iterator[Region]:
    if not any(node.kind == "CONVOLUTION" and _is_awkward(node.outputs[0]) for node in view.live):
        return
    order, padded = view.ordered(), set[Node]()
    makers = [node for node in order if node.outputs and _is_awkward(node.outputs[0]) and _can_pad(view, node)]
    for group in connected(makers, lambda node: map(view.makers.get, _operands(node))):
        if _is_closed(view, group):
            padded.update(group)
    inside = padded | {reader for node in padded for reader in view.live_readers(node.outputs[0])}
    results = {node.outputs[0]: node for node in padded}
    for nodes in connected([node for node in order if node in inside], lambda node: map(results.get, node.reads)):
        yield _Padded(view, nodes, results)


def _can_pad(view: View, node: Node) -> bool:
    return _is_dense(view, node) or (is_pointwise(node) and may_change(node))


def _operands(node: Node) -> list[Any]:
    """The inputs that must be padded if its result is."""
    return [] if node.kind == "CONVOLUTION" else [raw for raw in node.inputs if not is_scalar(raw)]


def _is_closed(view: View, group: list[Node]) -> bool:
    """Whether the further channels would need no layer to add or to drop them, and a 3×3 convolution would gain."""
    results = {node.outputs[0] for node in group}
    if any(map(view.graph.is_exposed, results)) or not all(results.issuperset(_operands(node)) for node in group):
        return False
    readers = {reader for raw in results for reader in view.live_readers(raw)}.difference(group)
    convolutions = [*readers, *(node for node in group if node.kind == "CONVOLUTION")]
    if not all(_is_dense(view, node) for node in convolutions):
        return False
    return any(tuple(node.layer.kernel_size_nd) == (3, 3) for node in convolutions)


class _Padded(Region):
    def __init__(self, view: View, nodes: Sequence[Node], padded: Container[Any]) -> None:
        super().__init__(view, nodes)
        self._padded = padded

    def again(self, node: Node) -> Tensor:
        if not (found := convolution(self.view, node)):
            return pointwise(self.view.graph, node, list(map(self.operand, node.inputs)))
        x, weight, bias, geometry = found
        if node.inputs[0] in self._padded:
            x, weight = self.forms[node.inputs[0]], np.pad(weight, [(0, 0), (0, _PADDED - x.shape[1]), (0, 0), (0, 0)])
        if node.outputs[0] in self._padded:
            # They repeat real channels. Zeros could become infinite on the way, which the next zeros wouldn't cancel.
            channels = np.arange(_PADDED) % len(weight)
            weight, bias = weight[channels], bias[channels] if bias.size else bias
        return convolve(x, weight, bias, geometry)

    def restored(self, raw: Any) -> Tensor:
        return self.forms[raw]  # no padded tensor has a reader outside
