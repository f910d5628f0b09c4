"""Reading the layers that rewrites, workarounds, our kernels and the ONNX front end look for."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..backend import layers
from ..graph import Graph, Node, Tensor, View
from ..ops.conv_layer import Geometry

_read: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()  # many rewrites ask, and reading a layer is slow
_measured: WeakKeyDictionary[View, dict[Any, Any]] = WeakKeyDictionary()


def may_change(node: Node) -> bool:
    return node.origin.scope.precision in ("fp16", "bf16", "") and not node.origin.by_hand


def is_16_bit(raw: Any) -> bool:
    return raw.dtype.name in ("HALF", "BF16")


def measured(view: View, raw: Any, measure: Callable[[Graph, list[Any]], Sequence[Any]]) -> Any:
    """What `measure` finds for a tensor. It gets all of that rank at once, since each call infers all shapes again."""
    known = _measured.setdefault(view, {}).setdefault(measure, {})
    if raw not in known:
        others = {tensor for node in view.live for tensor in node.outputs if tensor not in known}
        tensors = [raw, *(tensor for tensor in others if len(tensor.shape) == len(raw.shape))]
        known.update(zip(tensors, measure(view.graph, tensors)))
    return known[raw]


def elements(graph: Graph, tensors: list[Any]) -> list[int]:
    """A measure: how many each has at `opt`."""
    return graph.read_at(lambda: [math.prod(raw.shape) for raw in tensors]) or [0] * len(tensors)


def sizes_at_opt(graph: Graph, tensors: list[Any]) -> list[tuple[int, ...]]:
    """A measure: the shape of each at `opt`."""
    return graph.shapes_at(tensors) or [tuple(raw.shape) for raw in tensors]


def named_sizes(view: View, raw: Any, axes: slice) -> tuple[int | str, ...] | None:
    """Some of a tensor's sizes, if each is fixed or a multiple of a Dim. Those that compare equal always are."""
    sizes = tuple(raw.shape)[axes]
    if -1 not in sizes:
        return sizes
    names = measured(view, raw, Graph.shapes)[axes]
    return None if any(isinstance(name, str) and not name.strip("0123456789.?") for name in names) else names


def is_plain(node: Node, kind: str) -> bool:
    """Whether it is a 2-D layer of this kind, in 16 bits, whose attributes say all about its window."""
    if node.kind != kind or len(node.reads) > 1 or len(node.inputs[0].shape) != 4:
        return False
    return is_16_bit(node.inputs[0]) and node.layer.padding_mode.name == "EXPLICIT_ROUND_DOWN"


def convolution(view: View, node: Node) -> tuple[Tensor, np.ndarray, np.ndarray, Geometry] | None:
    """The arguments that `convolve` would make this node from, if it is a plain convolution with constant weights."""
    if node not in _read:
        _read[node] = _weights_and_geometry(view, node) if is_plain(node, "CONVOLUTION") else None
    found = _read[node]
    return found and (view.graph.wrap(node.inputs[0]), *found)


def _weights_and_geometry(view: View, node: Node) -> tuple[np.ndarray, np.ndarray, Geometry] | None:
    layer = node.layer
    weight, bias = (view.graph.weights(layer, name) for name in ("kernel", "bias"))
    if weight is None or bias is None:
        return None
    geometry = geometry_of(node)
    return weight.reshape(layer.num_output_maps, -1, *geometry.kernel), bias, geometry


def geometry_of(node: Node) -> Geometry:
    """That of a convolution or a deconvolution, with its explicit padding."""
    layer = node.layer
    sizes = layer.kernel_size_nd, layer.stride_nd, layer.dilation_nd, layer.pre_padding, layer.post_padding
    kernel, stride, dilation, before, after = map(tuple, sizes)
    return Geometry(kernel, stride, dilation, before, after, layer.num_groups, node.kind == "DECONVOLUTION")


def is_max_pool(node: Node, size: int, stride: int, padding: int) -> bool:
    if not is_plain(node, "POOLING") or node.layer.type.name != "MAX":
        return False
    found = node.layer.window_size_nd, node.layer.stride_nd, node.layer.pre_padding, node.layer.post_padding
    return list(map(tuple, found)) == [(n, n) for n in (size, stride, padding, padding)]


def operations(node: Node) -> tuple[str, str]:
    """What a matrix product does to each operand."""
    return node.layer.op0.name, node.layer.op1.name


def transposition(node: Node) -> list[int] | None:
    """For a layer that only reorders axes, the axis of its input that each of its own is."""
    if node.kind != "SHUFFLE" or len(node.reads) > 1 or layers.dims(node.layer, "reshape_dims") is not None:
        return None
    axes = range(len(node.inputs[0].shape))
    return [node.layer.first_transpose[node.layer.second_transpose[axis]] for axis in axes]


def transposed(view: View, raw: Any) -> Any:
    """The tensor whose last two axes were swapped to make this one, if there is one."""
    node, axes = view.makers.get(raw), list(range(len(raw.shape)))
    return node.inputs[0] if node and transposition(node) == axes[:-2] + axes[:-3:-1] else None
