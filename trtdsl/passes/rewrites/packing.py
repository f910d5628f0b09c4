"""Narrow convolutions on large images, with several pixels of a row in the channels, to fill the tensor cores.

A packed tensor's channels are cut into runs wherever a slice or a concatenation needs it. A run holds its channels for
the first pixel, then for the second and so on, so slices and concatenations stay what they are.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...backend import layers
from ...graph import Node, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.padding import pad
from ...ops.shapes import along, cat
from ..reading import convolution, may_change, measured, named_sizes, sizes_at_opt
from .regions import Region, is_pointwise, is_scalar, pointwise, region_at

_NARROW, _FULL = 32, 64  # channels that leave a kernel's tile half empty, and that fill it
_MOST_PACKED = 4  # each further pixel adds products with zeros
_FEWEST_PIXELS = 2**17  # of a convolution's result, over the batch. The first needs four times as many


def packed_pixels(view: View, node: Node) -> Region | None:
    """Three or more narrow 3×3 convolutions and the layers between them, from one with at most 16 outputs on."""
    return region_at(view, node, _stages)


def _stages(view: View) -> Iterator[Region]:
    if not any(_can_begin(view, node) for node in view.live):
        return
    order, taken = view.ordered(), set[Node]()
    for index, first in enumerate(order):
        if first in taken or not _can_begin(view, first):
            continue
        results = {first.outputs[0]: first}
        for node in order[index + 1 :]:
            operands = _operands(node)
            if operands and all(raw in results for raw in operands) and _can_pack(view, node):
                results[node.outputs[0]] = node
        nodes = _up_to_the_last_convolutions(view, list(results.values()))
        factors = _factors(nodes)
        if sum(map(_is_3x3, nodes)) >= 3 and factors:
            taken.update(nodes)
            yield _Packed(view, nodes, factors)


def _up_to_the_last_convolutions(view: View, nodes: list[Node]) -> list[Node]:
    """Without slices and concatenations that no convolution of these follows, whose runs would have to be sorted."""
    needed = view.upstream(node for node in nodes if node.kind == "CONVOLUTION")
    kept = {nodes[0].outputs[0]: nodes[0]}
    for node in nodes[1:]:
        if node in needed or (is_pointwise(node) and all(raw in kept for raw in _operands(node))):
            kept[node.outputs[0]] = node
    return list(kept.values())


def _is_3x3(node: Node) -> bool:
    return node.kind == "CONVOLUTION" and tuple(node.layer.kernel_size_nd) == (3, 3)


def _pixels(view: View, raw: Any) -> int:
    batch, _, height, width = measured(view, raw, sizes_at_opt)
    return int(batch * height * width)


def _can_begin(view: View, node: Node) -> bool:
    if not _is_3x3(node) or node.layer.num_output_maps > _FULL // _MOST_PACKED or not _can_pack(view, node):
        return False
    return _pixels(view, node.outputs[0]) >= 4 * _FEWEST_PIXELS


def _operands(node: Node) -> list[Any]:
    """The inputs that must be packed if its result is."""
    if node.kind in ("CONVOLUTION", "SLICE"):
        return node.inputs[:1]
    return [raw for raw in node.inputs if not is_scalar(raw)] if is_pointwise(node) else node.reads


def _can_pack(view: View, node: Node) -> bool:
    operands = _operands(node)
    if not may_change(node) or len(node.outputs) != 1:
        return False
    result = node.outputs[0]
    if any(len(raw.shape) != 4 or min(tuple(raw.shape)[1:]) < 1 for raw in (*operands, result)):
        return False
    if node.kind == "CONVOLUTION":
        return _is_narrow(view, node) and _pixels(view, result) >= _FEWEST_PIXELS
    if node.kind == "SLICE":
        return _slices_channels(view, node)
    if node.kind == "CONCATENATION":
        return bool(node.layer.axis == 1)
    return is_pointwise(node) and all(tuple(raw.shape) == tuple(result.shape) for raw in operands)


def _is_narrow(view: View, node: Node) -> bool:
    """A 1×1 convolution may be wider, since it would otherwise end the stage that it joins the parts of."""
    if not (found := convolution(view, node)):
        return False
    x, weight, _, geometry = found
    if len(weight) > _FULL:
        return False
    if geometry == Geometry((1, 1)):
        return bool(x.shape[1] <= 2 * _FULL)
    is_usual = any(geometry == Geometry((3, 3), (step, step), before=(1, 1), after=(1, 1)) for step in (1, 2))
    return is_usual and x.shape[1] <= _NARROW and x.shape[3] % geometry.stride[1] == 0


def _slices_channels(view: View, node: Node) -> bool:
    """Whether it takes neighbouring channels, and all of each other axis."""
    source, result, layer = node.inputs[0], node.outputs[0], node.layer
    start, _, stride, _, axes = [*node.inputs, *[None] * 5][1:6]
    if any(raw is not None for raw in (start, stride, axes)) or (hasattr(layer, "axes") and layers.dims(layer, "axes")):
        return False
    batch, channel, *corner = layer.start
    if batch or any(corner) or set(layer.stride) != {1} or not 0 <= channel <= source.shape[1] - result.shape[1]:
        return False
    before, after = (named_sizes(view, raw, slice(1)) for raw in (source, result))
    return before is not None and before == after and tuple(source.shape)[2:] == tuple(result.shape)[2:]


def _factors(nodes: Sequence[Node]) -> dict[int, int] | None:
    """By an image's width, how many pixels go together. None if they don't divide each width."""
    factors: dict[int, int] = {}
    for node in (node for node in nodes if node.kind == "CONVOLUTION"):
        _, channels, _, width = node.outputs[0].shape
        factors[width] = max(factors.get(width, 2), _MOST_PACKED if channels * _MOST_PACKED <= _FULL else 2)
    # Where a stride halves the width, a packed result reads whole packed pixels too, since factors are 2 or 4.
    return factors if all(width % factor == 0 for width, factor in factors.items()) else None


def _cuts(nodes: Sequence[Node]) -> dict[Any, list[int]]:
    """For each result, the channels at which its runs begin, and the number of its channels."""
    parts = []  # a tensor, one that lies along its channels, and where that begins
    for node in nodes:
        result, operands = node.outputs[0], _operands(node)
        if node.kind == "SLICE":
            parts.append((operands[0], result, node.layer.start[1]))
        elif node.kind == "CONCATENATION":
            starts = itertools.accumulate((raw.shape[1] for raw in operands), initial=0)
            parts += [(result, raw, start) for raw, start in zip(operands, starts)]
        elif node.kind != "CONVOLUTION":
            parts += [(result, raw, 0) for raw in operands]
    cuts, count = {node.outputs[0]: {0, node.outputs[0].shape[1]} for node in nodes}, 0
    while count < (count := sum(map(len, cuts.values()))):
        for whole, part, start in parts:
            cuts[whole] |= {start + cut for cut in cuts[part]}
            cuts[part] |= {cut - start for cut in cuts[whole] if start < cut < start + max(cuts[part])}
    return {raw: sorted(found) for raw, found in cuts.items()}


def _order(cuts: Sequence[int], factor: int) -> np.ndarray:
    """For each channel of a packed tensor, its index among (pixel, channel)."""
    indices = np.arange(factor * cuts[-1]).reshape(factor, -1)
    return np.concatenate([indices[:, start:end].ravel() for start, end in itertools.pairwise(cuts)])


def _packed_kernel(weight: np.ndarray, geometry: Geometry, given: int, made: int) -> tuple[np.ndarray, Geometry]:
    """The convolution that makes `made` pixels at once from `given` at once. Its channels go by (pixel, channel)."""
    outputs, inputs, rows, columns = weight.shape
    step, margin = geometry.stride[1], geometry.before[1]
    before = math.ceil(margin / given)
    span = before + (step * (made - 1) + columns - 1 - margin) // given + 1
    kernel = np.zeros((made, outputs, inputs, rows, span * given), weight.dtype)
    for pixel in range(made):
        start = before * given - margin + step * pixel
        kernel[pixel, ..., start : start + columns] = weight
    kernel = kernel.reshape(made * outputs, inputs, rows, span, given).transpose(0, 4, 1, 2, 3)
    stride = step * made // given
    sides = (geometry.before[0], before), (geometry.after[0], max(span - before - stride, 0))
    new = Geometry((rows, span), (geometry.stride[0], stride), (1, 1), *sides)
    return kernel.reshape(made * outputs, given * inputs, rows, span), new


class _Packed(Region):
    def __init__(self, view: View, nodes: Sequence[Node], factors: dict[int, int]) -> None:
        super().__init__(view, nodes)
        self._factors, self._cuts = factors, _cuts(nodes)

    def again(self, node: Node) -> Tensor:
        _, channels, _, width = node.outputs[0].shape
        factor = self._factors[width]
        match node.kind:
            case "CONVOLUTION":
                return self._convolved(node, factor)
            case "SLICE":
                return along(self.forms[node.inputs[0]], 1, node.layer.start[1] * factor, channels * factor)
            case "CONCATENATION":
                return cat([self.forms[raw] for raw in node.inputs], 1)
        return pointwise(self.view.graph, node, list(map(self.operand, node.inputs)))

    def restored(self, raw: Any) -> Tensor:
        (_, channels, height, width), packed, cuts = raw.shape, self.forms[raw], self._cuts[raw]
        factor = self._factors[width]
        if len(cuts) > 2:
            packed = packed[:, np.argsort(_order(cuts, factor)).tolist()]
        return packed.permute(0, 2, 3, 1).reshape(-1, height, width, channels).permute(0, 3, 1, 2)

    def _convolved(self, node: Node, made: int) -> Tensor:
        found = convolution(self.view, node)
        assert found
        x, weight, bias, geometry = found
        source, (_, channels, height, width) = node.inputs[0], x.value.dims
        if source in self.forms:
            x, given, cuts = self.forms[source], self._factors[width], self._cuts[source]
        else:
            given, extra = made * geometry.stride[1], channels % 2  # tensor cores take channels in eights
            x, weight = pad(x, (0, 0, 0, 0, 0, extra)), np.pad(weight, [(0, 0), (0, extra), (0, 0), (0, 0)])
            cuts = [0, channels + extra]
            x = x.reshape(-1, cuts[1], height, width // given, given).permute(0, 4, 1, 2, 3)
            x = x.reshape(-1, given * cuts[1], height, width // given)
        kernel, new = _packed_kernel(weight, geometry, given, made)
        order = _order(self._cuts[node.outputs[0]], made)
        return convolve(
            x, kernel[order][:, _order(cuts, given)], np.tile(bias, made)[order] if bias.size else bias, new
        )
