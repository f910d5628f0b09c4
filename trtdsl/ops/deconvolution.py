"""Transposed convolutions, and other forms for those that TensorRT gets wrong or can't run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import backend
from ..errors import ArgumentError
from ..graph import Tensor
from .base import as_operand, needs_network, per_axis
from .conv_layer import Geometry
from .convolution import check_operands, convolved
from .creation import zeros_like
from .elementwise import where
from .padding import pad
from .shapes import along, cat, reshape, stack


def _with_holes(weight: Tensor, dilation: tuple[int, ...]) -> Tensor:
    """The kernel with zeros between its taps, which then needs no dilation."""
    for axis, gap in enumerate(dilation, 2):
        spread = stack([weight] + [zeros_like(weight)] * (gap - 1), axis + 1).flatten(axis, axis + 1)
        weight = along(spread, axis, 0, spread.shape[axis] - (gap - 1))
    return weight


def _ungrouped(weight: Tensor, groups: int) -> Tensor:
    """A transposed convolution's grouped kernel, as a block-diagonal one."""
    rows, columns, *kernel = weight.shape
    blocks = np.eye(groups, dtype=bool).repeat(rows // groups, 0).repeat(columns, 1)
    return where(as_operand(blocks.reshape(*blocks.shape, *[1] * len(kernel))), cat([weight] * groups, 1), 0.0)


def _transposed(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        weight, bias = as_operand(weight), None if bias is None else as_operand(bias)
        check_operands(name, input, weight, bias, rank, groups, True)
        if groups > 1 and min(input.value.dims) < 0 and backend.is_rtx():  # its kernel can skip all rows but the first
            return convolution(input, _ungrouped(weight, groups), bias, stride, padding, output_padding, 1, dilation)
        missing = [-size % 16 for size in weight.shape[:2]]
        if rank == 3 and groups == 1 and any(missing) and backend.is_rtx() and input.network.dtype.itemsize == 2:
            # RTX builds this layer on few channels, and then can't compile it.
            volume, (inputs, outputs) = [0] * 6, missing
            wide = pad(input, [*volume, 0, inputs]), pad(weight, [*volume, 0, outputs, 0, inputs])
            offsets = None if bias is None else pad(bias, [0, outputs])
            result = convolution(*wide, offsets, stride, padding, output_padding, groups, dilation)
            return Tensor(along(result, result.ndim - 4, 0, weight.shape[1]).value)
        stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
        before, extra = per_axis(padding, rank, "padding"), per_axis(output_padding, rank, "output_padding")
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation)):
            raise ArgumentError(f"{name}'s output_padding {extra} must be below its stride or dilation")
        if max(stride) > 1 and max(dilation) > 1:  # TensorRT has no kernel for both at once
            weight, dilation = _with_holes(weight, dilation), (1,) * rank
        after = tuple(max(p - e, 0) for p, e in zip(before, extra))
        geometry = Geometry(tuple(weight.shape[2:]), stride, dilation, before, after, groups, transposed=True)
        if all(e <= p for p, e in zip(before, extra)):
            return convolved(name, input, weight, bias, geometry)
        # No input reaches what lies past the cropped padding, so it holds the bias alone.
        widths = [width for p, e in zip(before[::-1], extra[::-1]) for width in (0, max(e - p, 0))]
        result = pad(convolved(name, input, weight, None, geometry), widths)
        return result if bias is None else result + reshape(bias, [-1] + [1] * rank)

    convolution.__name__ = convolution.__qualname__ = name
    return needs_network(convolution)


conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
