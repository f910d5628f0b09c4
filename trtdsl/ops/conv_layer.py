"""One convolution layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Tensor
from .casts import narrowed


@dataclass(frozen=True)
class Geometry:
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    before: tuple[int, ...] = (0, 0)
    after: tuple[int, ...] = (0, 0)
    groups: int = 1
    transposed: bool = False

    def with_leading_axis(self) -> "Geometry":
        """A 1-D convolution as a 2-D one."""
        kernel, stride, dilation = ((1, *values) for values in (self.kernel, self.stride, self.dilation))
        return Geometry(kernel, stride, dilation, (0, *self.before), (0, *self.after), self.groups, self.transposed)

    def output_sizes(self, x: Tensor) -> list[Any]:
        axes = zip(x.shape[2:], self.kernel, self.stride, self.dilation, self.before, self.after)
        return [(size + (p + q - d * (k - 1) - 1)) // s + 1 for size, k, s, d, p, q in axes]


def swap_channels(weight: np.ndarray, groups: int) -> np.ndarray:
    """Between a transposed convolution's (in, out / groups, ...) and (out, in / groups, ...)."""
    rows, columns, *kernel = weight.shape
    grouped = weight.reshape(groups, rows // groups, columns, *kernel)
    return grouped.swapaxes(1, 2).reshape(groups * columns, -1, *kernel)


def convolve(x: Tensor, weight: np.ndarray | Tensor, bias: np.ndarray, geometry: Geometry) -> Tensor:
    """An array `weight` has its output channels first, and a computed one torch's layout. `bias` may be empty."""
    if isinstance(weight, Tensor):
        channels = weight.shape[1] * geometry.groups if geometry.transposed else weight.shape[0]
        kernel, inputs = np.empty(0), {1: weight.raw}
    else:
        channels, inputs = len(weight), {}
        kernel = swap_channels(weight, geometry.groups) if geometry.transposed else weight
    return x.network.emit(
        "deconvolution_nd" if geometry.transposed else "convolution_nd",
        x.raw,
        channels,
        geometry.kernel,
        weights={"kernel": narrowed(kernel, x.dtype), "bias": narrowed(bias, x.dtype)},
        inputs=inputs,
        stride_nd=geometry.stride,
        dilation_nd=geometry.dilation,
        pre_padding=geometry.before,
        post_padding=geometry.after,
        num_groups=geometry.groups,
    )
