"""Some of the parser's layers as our own operations, whose forms the passes know."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import layers
from ...core.expr import sym_max
from ...graph import Node, Tensor, View
from ...ops.base import constant
from ...ops.convolution import convolved
from ...ops.deconvolution import deconvolved
from ...ops.linalg import linear
from ...ops.normalization import batch_norm
from ...ops.padding import pad, pad_widths
from ...ops.pooling import avg_pool2d, avg_pool3d
from ...ops.shapes import strided
from ...passes.reading import geometry_of


def emit(view: View, node: Node, operands: Sequence[Any]) -> Tensor | None:
    """The layer's result, if one of our operations computes it."""
    rule = _RULES.get(node.kind)
    return rule(view, node, *operands) if rule and not operands[0].is_constant else None


def _weights(view: View, node: Node, name: str) -> np.ndarray | None:
    array = view.graph.weights(node.layer, name)
    return None if array is None else array.astype(np.float32, copy=False)


def _convolution(view: View, node: Node, x: Tensor, weight: Any = None, bias: Any = None) -> Tensor | None:
    layer, geometry = node.layer, geometry_of(node)
    kernel, transposed = geometry.kernel, geometry.transposed
    values, offsets, mode = _weights(view, node, "kernel"), _weights(view, node, "bias"), layer.padding_mode.name
    if values is None or offsets is None or mode == "EXPLICIT_ROUND_UP" or (transposed and "SAME" in mode):
        return None
    if weight is None:
        rows = (-1, layer.num_output_maps // layer.num_groups) if transposed else (layer.num_output_maps, -1)
        weight = constant(values.reshape(*rows, *kernel))
    bias = constant(offsets) if bias is None and offsets.size else bias
    if "SAME" in mode:
        axes = zip(x.shape[2:], kernel, geometry.stride, geometry.dilation)
        totals = [sym_max(d * (k - 1) - (n - 1) % s, 0) if s > 1 else d * (k - 1) for n, k, s, d in axes]
        halves = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        before, after = halves if mode == "SAME_UPPER" else halves[::-1]
        if not all(isinstance(total, int) for total in totals):
            x = pad(x, pad_widths(before, after))
            before = after = (0,) * len(kernel)
        geometry = replace(geometry, before=before, after=after)
    if transposed:
        return deconvolved(f"conv_transpose{len(kernel)}d", x, weight, bias, geometry)
    return convolved(f"conv{len(kernel)}d", x, weight, bias, geometry)


def _linear(view: View, node: Node, x: Tensor, weight: Tensor) -> Tensor | None:
    ops, shape = (node.layer.op0.name, node.layer.op1.name), weight.value.dims
    if not weight.is_constant or ops[0] != "NONE" or ops[1] == "VECTOR" or set(shape[:-2]) - {1}:
        return None
    matrix = weight.value.array.reshape(shape[-2:])
    return linear(x, constant(matrix if ops[1] == "TRANSPOSE" else np.ascontiguousarray(matrix.T)))


def _scale(view: View, node: Node, x: Tensor) -> Tensor | None:
    scale, shift, power = (_weights(view, node, name) for name in ("scale", "shift", "power"))
    if scale is None or shift is None or power is None or (power != 1).any() or not scale.size == shift.size > 0:
        return None
    if node.layer.mode.name != "CHANNEL" or node.layer.channel_axis != 1:
        return None
    mean, variance = constant(np.zeros_like(scale)), constant(np.ones_like(scale))
    return batch_norm(x, mean, variance, constant(scale), constant(shift), eps=0)


def _average(view: View, node: Node, x: Tensor) -> Tensor | None:
    """RTX's own layer counts the padding even when told not to, and ONNX tells it so by default."""
    layer, kernel, padding = node.layer, tuple(node.layer.window_size_nd), tuple(node.layer.pre_padding)
    is_even = layer.padding_mode.name == "EXPLICIT_ROUND_DOWN" and padding == tuple(layer.post_padding)
    if layer.type.name != "AVERAGE" or not layer.average_count_excludes_padding or not is_even or not any(padding):
        return None
    if any(2 * p > k for p, k in zip(padding, kernel)):
        return None
    return (avg_pool2d if len(kernel) == 2 else avg_pool3d)(x, kernel, tuple(layer.stride_nd), padding, False, False)


def _slice(view: View, node: Node, x: Tensor, *given: Any) -> Tensor | None:
    """The parser lists only the sliced axes, and computes even constant bounds with layers."""
    layer, (start, _, stride, _, listed) = node.layer, [*given, *[None] * 5][:5]
    if layer.mode.name != "STRICT_BOUNDS" or any(t is not None and not t.is_constant for t in (start, stride, listed)):
        return None
    settings = layers.settings(layer)
    own_starts, own_steps, axes = (
        settings.get(name) if tensor is None else tensor.value.array.tolist()
        for name, tensor in (("start", start), ("stride", stride), ("axes", listed))
    )
    starts, sizes, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    for axis, first, step in zip(axes or range(x.ndim), own_starts or (), own_steps or ()):
        starts[axis], sizes[axis], steps[axis] = first, node.outputs[0].shape[axis], step
        if sizes[axis] < 0:
            return None
    return Tensor(strided(x, starts, sizes, steps).value)


_RULES: dict[str, Any] = {
    "CONVOLUTION": _convolution, "DECONVOLUTION": _convolution, "MATRIX_MULTIPLY": _linear, "SCALE": _scale,
    "POOLING": _average, "SLICE": _slice,
}  # fmt: skip
