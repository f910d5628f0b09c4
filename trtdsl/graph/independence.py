"""Proving that each row of a batch gets the result that it would get in a batch of any other size.

A tensor either holds rows or is the same for every batch. One that holds rows has one axis that grows with the batch,
along which each row has a run of elements. Every layer has to keep that so, and no other use of the batch size is
allowed. What can't be proved counts as dependent.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..backend import layers
from ..core.signature import Dim
from .affine import Size, Sizes, fixed, varies
from .view import Node, View

Shapes = Mapping[Any, Sequence[tuple[int, ...]]]

_POINTWISE = {
    "ACTIVATION", "CAST", "DEQUANTIZE", "ELEMENTWISE", "IDENTITY", "PARAMETRIC_RELU", "QUANTIZE", "SCALE", "SELECT",
    "UNARY",
}  # fmt: skip
# The input that may hold the batch size: for a result with rows, as its shape, and for one without, as data.
_SHAPE_INPUTS = {"SHUFFLE": (1,), "SLICE": (2, 3), "RESIZE": (1,)}
_DATA_INPUTS = dict.fromkeys(["GATHER", "REDUCE", "SHUFFLE", "SLICE", "SQUEEZE", "UNSQUEEZE"], (0,))
_STATEFUL = {"PLUGIN", "PLUGIN_V2", "PLUGIN_V3", "CUSTOM", "KV_CACHE_UPDATE", "NMS", "NON_ZERO", "CONDITION"}


def has_independent_rows(view: View, batch: Dim, others: Mapping[str, int]) -> bool:
    """Whether that holds for every size of the batch from 1 on, while the other Dims have these sizes."""
    graph, points = view.graph, Size(max(batch.min, 1), max(batch.min, 2), batch.max)
    if points.low >= points.high or any(batch in spec.shape[1:] for spec in graph.inputs):
        return False
    tensors = list({raw: None for node in view.live for raw in (*node.reads, *node.outputs)})
    found = [graph.shapes_at(tensors, {**others, batch.name: size}) for size in points]
    if None in found:
        return False
    shapes = dict(zip(tensors, zip(*filter(None, found))))
    axes = {raw: _growing_axis(each, points) for raw, each in shapes.items() if len(set(each)) > 1}
    if None in axes.values() or any(axes.get(raw) != 0 for raw in layers.outputs(graph.raw)):
        return False
    if any(-1 in each[0] for each in shapes.values()):  # the data decides it
        return False
    proof = _Proof(shapes, {raw: axis or 0 for raw, axis in axes.items()}, Sizes(view, shapes, points), points)
    return all(map(proof.holds, view.live))


def _growing_axis(shapes: Sequence[tuple[int, ...]], batch: Size) -> int | None:
    """The axis that is a multiple of the batch, if no other changes."""
    axis, *others = (axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1)
    run = shapes[-1][axis] // batch.high
    return None if others or any(shape[axis] != run * size for shape, size in zip(shapes, batch)) else axis


class _Proof:
    def __init__(self, shapes: Shapes, axes: Mapping[Any, int], sizes: Sizes, batch: Size) -> None:
        self.shapes, self.axes, self.sizes, self.batch = shapes, axes, sizes, batch

    def holds(self, node: Node) -> bool:
        """Whether a node keeps rows apart, given that its inputs do."""
        if node.kind == "SHAPE":
            return True
        if node.kind == "ASSERTION":  # padding must not let in a batch that the model refuses
            return not self.sizes.vary(node.inputs[0]) and all(self.sizes.integers(node.inputs[0]) or ())
        is_random = node.kind == "FILL" and node.layer.operation.name != "LINSPACE"
        varying = {index for index, raw in enumerate(node.inputs) if self.sizes.vary(raw)}
        if not any(raw in self.axes for raw in (*node.reads, *node.outputs)):
            is_data = node.kind in _POINTWISE | {"CONCATENATION"} or varying <= set(_DATA_INPUTS.get(node.kind, ()))
            return is_data and not is_random and node.kind not in _STATEFUL
        if not node.outputs or not all(raw in self.axes for raw in node.outputs):
            return False
        if not varying <= set(_SHAPE_INPUTS.get(node.kind, ())):
            return False
        elements = [element for index in varying for element in self.sizes.of(node.inputs[index]).flat]
        return all(isinstance(element, Size | None) for element in elements) and self._keeps_rows(node)

    def _keeps_rows(self, node: Node) -> bool:
        layer, result = node.layer, node.outputs[0]
        own = [self.axes.get(raw) for raw in node.inputs]  # None for an input without rows
        if node.call:
            leads = all(self.axes.get(raw, 0) == 0 for raw in (*node.reads, *node.outputs))
            return node.call.kernel.broadcasts or (node.call.independent_rows and leads)
        if node.kind == "SLICE":
            return self._slices_whole_rows(node)
        if node.kind in _POINTWISE:
            return True
        if node.kind == "MATRIX_MULTIPLY":
            summed = -2 if layer.op0.name == "TRANSPOSE" else -1, -2 if layer.op1.name == "NONE" else -1
            return all(axis != end % len(self.shapes[raw][0]) for raw, axis, end in zip(node.inputs, own, summed))
        if node.kind == "GATHER" and layer.mode.name == "DEFAULT":
            return not layer.num_elementwise_dims and own[0] != layer.axis
        if not own or (axis := own[0]) is None:
            return False
        rank, alone = len(self.shapes[node.inputs[0]][0]), own.count(None) == len(own) - 1
        alike = all(self._run(raw) == self._run(result) for raw in node.reads)
        match node.kind:
            case "CONCATENATION":
                return axis != layer.axis
            case "GATHER" | "SCATTER":
                return layer.mode.name == "ELEMENT" and alike and axis != layer.axis
            case "GRID_SAMPLE" | "ATTENTION_OUTPUT":
                return rank == 4 and set(own) <= {0, None}
            case "RECURRENCE":
                return alike
        match node.kind if alone else "":
            case "CONVOLUTION" | "DECONVOLUTION" | "LRN":
                return axis == 0 and rank > 3
            case "POOLING":
                return axis < rank - len(layer.window_size_nd)
            case "PADDING":
                return axis < rank - 2
            case "REDUCE" | "SOFTMAX" | "TOPK":
                return not layer.axes >> axis & 1
            case "NORMALIZATION":
                return not layer.axes >> axis & 1 and (axis != 1 or layer.num_groups == 1)
            case "CUMULATIVE":
                return all(along % rank != axis for along in self.sizes.integers(node.inputs[1]) or [axis])
            case "ITERATOR":
                return axis != layer.axis
            case "RESIZE":
                return self._run(result) == self._run(node.inputs[0]) and (len(own) > 1 or layer.scales[axis] == 1)
            case "SHUFFLE":
                return self._reshapes_within_rows(node)
            case "SQUEEZE" | "UNSQUEEZE" | "ONE_HOT" | "LOOP_OUTPUT":
                return True
        return False

    def _run(self, raw: Any) -> tuple[int, int] | None:
        """The axis of a tensor's rows, and how many elements each has along it."""
        axis = self.axes.get(raw)
        return None if axis is None else (axis, self.shapes[raw][-1][axis] // self.batch.high)

    def _reshapes_within_rows(self, node: Node) -> bool:
        """The axes before the rows must hold as many elements after the reshape as before it."""
        (source, *_), (result,), layer = node.inputs, node.outputs, node.layer
        old, new = self.shapes[source][-1], self.shapes[result][-1]
        first = [layer.first_transpose[axis] for axis in range(len(old))]
        second = [layer.second_transpose[axis] for axis in range(len(new))]
        before = math.prod(old[axis] for axis in first[: first.index(self.axes[source])])
        return before == math.prod(size for size, axis in zip(new, second) if axis < second[self.axes[result]])

    def _slices_whole_rows(self, node: Node) -> bool:
        """It takes every row as it is, or repeats a tensor that has none."""
        source, start, _, stride, fill, listed = [*node.inputs, *[None] * 5][:6]
        layer, result = node.layer, node.outputs[0]
        lengths, axis = self.shapes[result], self.axes[result]
        if fill in self.axes or listed is not None or layers.settings(layer).get("axes"):
            return False
        starts = [Size(n, n, n) for n in layer.start] if start is None else list(self.sizes.of(start))
        strides = [Size(n, n, n) for n in layer.stride] if stride is None else list(self.sizes.of(stride))
        step = strides.pop(axis)
        if len(starts) != len(lengths[0]) or any(map(varies, strides)) or not isinstance(step, Size):
            return False
        steps = {value for value, shape in zip(step, lengths) if shape[axis] > 1}  # one element takes no step
        if source in self.axes:
            return self._run(source) == self._run(result) and fixed(starts[axis]) == 0 and steps == {1}
        wraps = layer.mode.name == "WRAP" and lengths[-1][axis] // self.batch.high % self.shapes[source][0][axis] == 0
        return steps == {0} or (wraps and len(steps) == 1)
