"""Convolution layers."""

from collections.abc import Sequence
from typing import Any

from ..errors import ArgumentError
from ..graph import Tensor
from ..ops import convolution, deconvolution
from ..ops.base import choice, per_axis
from ..ops.padding import pad, pad_widths
from ..ops.public import checked
from .arguments import constructor
from .module import Module
from .parameter import weight


def _check_groups(in_channels: int, out_channels: int, groups: int) -> None:
    if min(in_channels, out_channels, groups) < 1 or in_channels % groups or out_channels % groups:
        raise ArgumentError(f"{in_channels} input and {out_channels} output channels don't split into groups={groups}")


class Conv(Module):
    """A convolution with `Conv2d`'s arguments. Its rank is the length of `kernel_size`, or 2 for an int."""

    _rank: int | None = None

    @constructor("dtype")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        rank = self._rank or (len(kernel_size) if isinstance(kernel_size, Sequence) else 2)
        choice("the length of kernel_size", rank, (1, 2, 3))
        choice("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        _check_groups(in_channels, out_channels, groups)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, rank, "kernel_size", 1)
        self.stride, self.dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
        self.padding = padding if isinstance(padding, str) else per_axis(padding, rank, "padding")
        self.padding_mode = padding_mode
        self.weight = weight(out_channels, in_channels // groups, *self.kernel_size)
        self.bias = weight(out_channels) if bias else None

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Convolves `input`, with or without a batch axis, in the network's precision."""
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            before, after = convolution.paddings(padding, self.kernel_size, self.stride, self.dilation)
            input, padding = pad(input, pad_widths(before, after), self.padding_mode), 0
        function = getattr(convolution, f"conv{len(self.kernel_size)}d")
        return function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(Conv):
    """A convolution over sequences of shape (N, C, L)."""

    _rank = 1


class Conv2d(Conv):
    """A convolution over images of shape (N, C, H, W)."""

    _rank = 2


class Conv3d(Conv):
    """A convolution over volumes of shape (N, C, D, H, W)."""

    _rank = 3


class _ConvTranspose(Module):
    _rank: int

    @constructor("padding_mode", "dtype")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: int | Sequence[int] = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        rank = self._rank
        _check_groups(in_channels, out_channels, groups)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, rank, "kernel_size", 1)
        self.stride, self.dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
        self.padding = per_axis(padding, rank, "padding")
        self.output_padding = per_axis(output_padding, rank, "output_padding")
        self.weight = weight(in_channels, out_channels // groups, *self.kernel_size)
        self.bias = weight(out_channels) if bias else None

    @checked
    def forward(self, input: Tensor, output_size: Sequence[Any] | None = None) -> Tensor:
        """Convolves `input` in the network's precision. `output_size` takes the place of `output_padding`."""
        extra = self.output_padding
        if output_size is not None:
            axes = zip(input.shape[-self._rank :], self.kernel_size, self.stride, self.padding, self.dilation)
            least = [(size - 1) * s - 2 * p + d * (k - 1) + 1 for size, k, s, p, d in axes]
            extra = tuple(int(want - have) for want, have in zip(output_size[-self._rank :], least))
        function = getattr(deconvolution, f"conv_transpose{self._rank}d")
        return function(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution over sequences of shape (N, C, L), which `stride` enlarges."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution over images of shape (N, C, H, W), which `stride` enlarges."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution over volumes of shape (N, C, D, H, W), which `stride` enlarges."""

    _rank = 3
