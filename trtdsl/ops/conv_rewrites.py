"""Faster forms of a convolution that compute the same function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..graph import Tensor
from .padding import pad
from .shapes import permute, reshape

Repack = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Geometry:
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    groups: int = 1

    def with_leading_axis(self) -> "Geometry":
        """A 1-D convolution as a 2-D one."""
        ones = [(1, *values) for values in (self.kernel, self.stride, self.dilation)]
        return Geometry(ones[0], ones[1], ones[2], (0, *self.before), (0, *self.after), self.groups)


def rewritten(x: Tensor, geometry: Geometry, outputs: int) -> tuple[Tensor, Geometry, Repack]:
    """The input and geometry to convolve with, and the function that rearranges a kernel to suit."""
    network, channels = x.network, x.shape[1]
    plain = x.ndim == 4 and geometry.groups == 1 and geometry.dilation == (1, 1) and not network.quantizer
    if not plain or x.dtype.itemsize != 2:
        return x, geometry, lambda weight: weight
    if channels <= 4 and min(geometry.stride) > 1 and network.rewrite("space_to_depth"):
        return space_to_depth(x, geometry)
    return x, geometry, lambda weight: weight


def space_to_depth(x: Tensor, geometry: Geometry, multiple: int = 16) -> tuple[Tensor, Geometry, Repack]:
    """A strided convolution on few channels, as a stride-1 one on blocks of pixels, which fill the tensor cores."""
    batch, channels = x.shape[:2]
    sh, sw = geometry.stride
    margins, kernel, before, after, blocks = [], [], [], [], []
    for size, k, s, p, q in zip(x.shape[2:], geometry.kernel, geometry.stride, geometry.before, geometry.after):
        front = -p % s  # zeros in front of the kernel align it with the blocks
        span = -(-(k + front) // s)
        needed = (size + (p + q - k)) // s + (span - (p + front) // s)  # blocks read, counted from the first real one
        exact = isinstance(size, int) and size % s == 0 and needed >= size // s
        margins.append((front, span * s - k - front))
        kernel.append(span)
        before.append((p + front) // s)
        after.append(needed - size // s if exact else 0)
        blocks.append(size // s if exact else needed)
    rows, columns = blocks
    x = pad(x, (0, columns * sw - x.shape[3], 0, rows * sh - x.shape[2]))
    x = permute(reshape(x, batch, channels, rows, sh, columns, sw), 0, 1, 3, 5, 2, 4)
    depth = channels * sh * sw
    spare = -depth % multiple
    x = pad(reshape(x, batch, depth, rows, columns), (0, 0, 0, 0, 0, spare))

    def repack(weight: np.ndarray) -> np.ndarray:
        weight = np.pad(weight, [(0, 0), (0, 0), *margins]).reshape(-1, channels, kernel[0], sh, kernel[1], sw)
        weight = weight.transpose(0, 1, 3, 5, 2, 4).reshape(-1, depth, *kernel)
        return np.pad(weight, [(0, 0), (0, spare), (0, 0), (0, 0)])

    return x, Geometry(tuple(kernel), (1, 1), (1, 1), tuple(before), tuple(after)), repack
