"""Rewrites of deep 3×3 convolutions, which keep few multiprocessors busy where they have few results.

Each tap or row of the kernel becomes output channels of its own instead, and the shifted results are summed.
"""

import math

import numpy as np

from ...graph import Node, Tensor, View
from ...ops.conv_layer import Geometry, convolve
from ...ops.padding import pad
from ..reading import convolution
from .matching import Match


def split_kernel(view: View, node: Node) -> Match | None:
    """One with many channels on very few pixels."""
    if not (found := _same_size_3x3(view, node)):
        return None
    x, weight, _, geometry = found
    pixels = _pixels(x, geometry)
    if geometry.dilation != (1, 1) or min(weight.shape[:2]) < 256 or pixels > 200:
        return None
    return Match(lambda: _split(*found, by_tap=pixels <= 64 and geometry.stride == (1, 1)))


def split_dilated(view: View, node: Node) -> Match | None:
    """A very deep, dilated one, as in DeepLab's pyramid. RTX's kernels for it are slow on any number of pixels."""
    if not (found := _same_size_3x3(view, node)):
        return None
    x, weight, _, geometry = found
    if geometry.dilation == (1, 1) or geometry.stride != (1, 1) or weight.shape[1] < 1024:
        return None
    return Match(lambda: _split(*found, by_tap=_pixels(x, geometry) <= 1024))


def split_rows(view: View, node: Node) -> Match | None:
    """One with fewer channels or more pixels than `split_kernel` takes."""
    if not (found := _same_size_3x3(view, node)):
        return None
    x, weight, _, geometry = found
    if geometry.stride != (1, 1) or weight.shape[1] < 128 or _pixels(x, geometry) > 1024:
        return None
    has_its_own = split_kernel(view, node) or split_dilated(view, node)  # which the user may have turned off
    return None if has_its_own else Match(lambda: _split(*found, by_tap=False))


def _same_size_3x3(view: View, node: Node) -> tuple[Tensor, np.ndarray, np.ndarray, Geometry] | None:
    """A 3×3 convolution to at most 512 channels, whose padding would keep the image's fixed size at stride 1."""
    if not (found := convolution(view, node)):
        return None
    x, weight, _, geometry = found
    step = (geometry.dilation[0],) * 2
    is_usual = geometry == Geometry((3, 3), geometry.stride, step, step, step)
    return found if is_usual and min(x.value.dims[1:]) > 0 and len(weight) <= 512 else None


def _pixels(x: Tensor, geometry: Geometry) -> float:
    batch = x.value.dims[0]
    return batch * math.prod(geometry.output_sizes(x)) if batch > 0 else math.inf


def _split(x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry, by_tap: bool) -> Tensor:
    step, (sh, sw) = geometry.dilation[0], geometry.stride
    # Dilated taps that read nothing but padding are left out.
    rows, columns = ((0,) if step >= max(size, 2) else (-1, 0, 1) for size in x.shape[2:])
    by_tap = by_tap or len(columns) == 1
    offsets = [(i, j) for i in rows for j in (columns if by_tap else (0,))]
    kernel = np.concatenate([weight[:, :, [i + 1]][..., [j + 1] if by_tap else slice(3)] for i, j in offsets])
    new = Geometry((1, 1)) if by_tap else Geometry((1, 3), (1, sw), (1, step), (0, step), (0, step))
    # The centre is the one part that never reads the padding, so it carries the bias.
    y = convolve(x, kernel, np.pad(bias, len(offsets) // 2 * len(bias)), new)
    first, *rest = (
        pad(part, (-j * step, j * step, -i * step, i * step))[:, :, ::sh].float()
        for part, (i, j) in zip(y.chunk(len(offsets), 1), offsets)
    )
    return sum(rest, first).to(x.dtype)
