"""Transposed convolutions: TensorRT's layer for them, or a plain convolution whose channels are interleaved."""

import dataclasses
import math

from .. import backend
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.sizes import Sizes
from .base import as_operand, needs_network, per_axis
from .conv_layer import Geometry
from .convolution import check_operands, convolved
from .creation import zeros_like
from .padding import pad
from .public import Ranked, ranked
from .shapes import along, reshape, stack
from .slicing import flip


def _with_holes(weight: Tensor, dilation: tuple[int, ...]) -> Tensor:
    """The kernel with zeros between its taps, which then needs no dilation."""
    for axis, gap in enumerate(dilation, 2):
        spread = stack([weight] + [zeros_like(weight)] * (gap - 1), axis + 1).flatten(axis, axis + 1)
        weight = along(spread, axis, 0, spread.shape[axis] - (gap - 1))
    return weight


def _as_layer(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if min(geometry.after) >= 0:
        return convolved(name, x, weight, bias, geometry)
    # No input reaches what lies past the cropped padding, so it holds the bias alone.
    inner = dataclasses.replace(geometry, after=tuple(max(q, 0) for q in geometry.after))
    widths = [width for q in geometry.after[::-1] for width in (0, max(-q, 0))]
    result = pad(convolved(name, x, weight, None, inner), widths)
    return result if bias is None else result + reshape(bias, [-1] + [1] * len(geometry.kernel))


def _phase_kernels(weight: Tensor, stride: tuple[int, ...], groups: int) -> Tensor:
    """A convolution's weight, with output channels in the order (group, position within a stride, channel)."""
    rank = len(stride)
    weight = pad(weight, [width for k, s in zip(weight.shape[:1:-1], stride[::-1]) for width in (0, -k % s)])
    inputs, outputs, *kernel = weight.shape
    taps = [k // s for k, s in zip(kernel, stride)]
    split = reshape(weight, [inputs * outputs, *(size for pair in zip(taps, stride) for size in pair)])
    phases = split.permute(0, *range(2, 2 * rank + 1, 2), *range(1, 2 * rank, 2))
    grouped = reshape(phases, [groups, inputs // groups, outputs, math.prod(stride), -1]).permute(0, 3, 2, 1, 4)
    return reshape(flip(grouped, -1), [-1, inputs // groups, *taps])


def _interleaved(y: Tensor, stride: tuple[int, ...], groups: int) -> Tensor:
    """Moves the positions within a stride from the channels into space."""
    rank, phases = len(stride), math.prod(stride)
    batch, sizes, channels = y.shape[: -rank - 1], y.shape[-rank:], y.shape[-rank - 1] // phases
    if groups > 1:
        y = reshape(y, [*batch, groups, phases, channels // groups, *sizes]).transpose(-rank - 3, -rank - 2)
    y, first = reshape(y, [*batch, *stride, channels, *sizes]), len(batch)
    pairs = [first + axis for i in range(rank) for axis in (rank + 1 + i, i)]
    y = y.permute(*range(first), first + rank, *pairs)
    return reshape(y, [*batch, channels, *(size * s for size, s in zip(sizes, stride))])


def _as_convolution(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """Each position within a stride sees only every stride-th tap, so it is a stride-1 convolution of its own."""
    stride, groups, rank = geometry.stride, geometry.groups, len(geometry.stride)
    weight = _phase_kernels(weight, stride, groups)
    if bias is not None:
        bias = reshape(bias, [groups, 1, -1]).repeat(1, math.prod(stride), 1).flatten()
    before, after, crops = [], [], []
    for k, taps, s, d, p, q in zip(
        geometry.kernel, weight.shape[2:], stride, geometry.dilation, geometry.before, geometry.after
    ):
        reach, end = d * (taps - 1), d * (k - 1) + 1 - q
        before.append(max(reach - p // s, 0))
        after.append(max(-(-end // s) - 1, 0))
        start = p - s * (reach - before[-1])
        crops.append((start, s * (after[-1] + 1) - end))
    plain = Geometry(weight.shape[2:], (1,) * rank, geometry.dilation, tuple(before), tuple(after), groups)
    y = convolved(name, x, weight, bias, plain)
    y = _interleaved(y, stride, groups) if max(stride) > 1 else y
    for axis, (start, rest) in enumerate(crops, y.ndim - rank):
        y = along(y, axis, start, y.shape[axis] - start - rest) if start or rest else y
    return Tensor(y.value)


def deconvolved(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if max(geometry.stride) > 1 and max(geometry.dilation) > 1:  # neither form takes both at once
        weight = _with_holes(weight, geometry.dilation)
        geometry = dataclasses.replace(geometry, kernel=tuple(weight.shape[2:]), dilation=(1,) * (weight.ndim - 2))
    form = _as_layer if backend.has_sound_deconvolution(x.network.dtype) else _as_convolution
    return form(name, x, weight, bias, geometry)


class _Transposed(Ranked):
    def conv_transpose(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """A transposed convolution. It runs in the network's precision, but is never quantized."""
        rank, name = self.rank, f"conv_transpose{self.rank}d"
        weight, bias = as_operand(weight), None if bias is None else as_operand(bias)
        check_operands(name, input, weight, bias, rank, groups, True)
        stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
        before, extra = per_axis(padding, rank, "padding"), per_axis(output_padding, rank, "output_padding")
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation)):
            raise ArgumentError(f"{name}'s output_padding {extra} must be below its stride or dilation")
        after = tuple(p - e for p, e in zip(before, extra))
        for size, k, s, d, p, q in zip(input.shape[-rank:], weight.shape[2:], stride, dilation, before, after):
            if isinstance(size, int) and (size - 1) * s + d * (k - 1) < p + q:
                raise ShapeError(f"{name}'s padding {before} leaves nothing of a tensor of shape {input.shape}")
        geometry = Geometry(tuple(weight.shape[2:]), stride, dilation, before, after, groups, transposed=True)
        return deconvolved(name, input, weight, bias, geometry)


conv_transpose1d = needs_network(ranked(_Transposed(1).conv_transpose))
conv_transpose2d = needs_network(ranked(_Transposed(2).conv_transpose))
conv_transpose3d = needs_network(ranked(_Transposed(3).conv_transpose))
