"""The operations of `torchvision.ops` that sample an image between its pixels. Coordinates are always float32."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import Graph, Tensor
from ..graph.sizes import Int, Sizes
from . import unary
from .base import as_operand, differ, in_network, is_number, network_of, per_axis
from .bounds import largest
from .casts import cast, exactly
from .convolution import check_operands, conv2d
from .creation import arange, full
from .elementwise import clamp, where
from .gathering import check_places, take_along
from .linalg import product
from .shapes import cat, permute, reshape, unsqueeze

_OUTSIDE = -2.0  # a coordinate with no pixel on either side
_NEAR = 6  # adaptive samples are over half a pixel apart, so four can touch a pixel. One more each side allows rounding
_VOLUME = 2**31 - 1  # TensorRT's limit on a tensor's elements


def _neighbours(place: Tensor, size: Int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For the pixels before and after a coordinate: an index that is safe to read, whether it is theirs, a weight."""
    place = clamp(place, _OUTSIDE, size + 1)
    floor = unary.floor(place)
    before, share = cast(floor, dtypes.int64), place - floor
    pixels = (before, 1 - share), (before + 1, share)
    return [(clamp(index, 0, size - 1), (index > -1) & (index < size), weight) for index, weight in pixels]


def _sampled(images: Tensor, which: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Bilinear samples of (N, C, H, W) images with zeros around them, in float32, with the channels as a last axis."""
    count, channels, height, width = images.shape
    pixels, terms = reshape(permute(images, 0, 2, 3, 1), [count * height * width, channels]), []
    for (row, has_row, a), (column, has_column, b) in itertools.product(_neighbours(y, height), _neighbours(x, width)):
        values = cast(take_along(pixels, 0, (which * height + row) * width + column), dtypes.float32)
        terms.append(where(unsqueeze(has_row & has_column, -1), values, 0.0) * unsqueeze(a * b, -1))
    return sum(terms[1:], terms[0])


def _image(name: str, x: Tensor, network: Graph | None) -> Tensor:
    if x.ndim != 4 or 0 in x.value.dims[1:]:
        raise ShapeError(f"{name} takes images of shape (N, C, H, W), but got {x.shape}")
    if not x.is_floating_point():
        raise UnsupportedError(f"{name} takes floats, but got {x.dtype.name}; call .float() first")
    return in_network(network, x) if network else x


def _regions(x: Tensor, boxes: Any) -> tuple[Graph | None, Tensor, Tensor]:
    """The network, each box's image, and its four coordinates."""
    listed = isinstance(boxes, Sequence)
    parts = [as_operand(part) for part in (boxes if listed else [boxes])]
    if not parts or any(part.ndim != 2 or differ(part.shape[1], 4 if listed else 5) for part in parts):
        shapes = " and ".join(str(part.shape) for part in parts) or "an empty list"
        raise ShapeError(f"roi_align takes boxes of shape (K, 5), or a list of (L, 4), but got {shapes}")
    network = network_of(x, *parts)
    if listed:
        which = cat([full(part.shape[:1], number) for number, part in enumerate(parts)])
        if x.ndim and len(parts) > largest(x.shape[0]):
            raise ShapeError(f"roi_align got {len(parts)} lists of boxes for images of shape {x.shape}")
        return network, which, cat([exactly(network, part, dtypes.float32) for part in parts])
    rows = cast(parts[0], dtypes.float32)
    return network, cast(rows[:, 0], dtypes.int64), exactly(network, rows[:, 1:])


def _on_image(place: Tensor, size: Int) -> Tensor:
    """A sample up to a pixel beyond the edge takes the edge's value, and one further out counts as 0."""
    return where((place < -1) | (place > size), _OUTSIDE, clamp(place, 0.0, size - 1))


def _even_places(start: Tensor, extent: Tensor, bins: int, samples: int, size: Int) -> Tensor:
    """(K, bins, samples) coordinates along one axis."""
    start, step = start[:, None, None], extent[:, None, None] / bins
    return _on_image(start + arange(bins)[:, None] * step + (arange(samples) + 0.5) * step / samples, size)


def _adaptive_weights(start: Tensor, extent: Tensor, bins: int, size: Int) -> Tensor:
    """(K, bins, size): each pixel's share in each bin along one axis, with a sample for each pixel that a bin spans.

    A box can have any number of samples, but only a few of them lie near one pixel.
    """
    start, extent = start[:, None, None, None], extent[:, None, None, None]
    count = unary.round(extent / bins)
    count = where(count * bins < extent, count + 1, count)  # `ceil`, even where a GPU's quotient is a bit off
    divisor, step = clamp(count, min=1.0), extent / bins
    begin, pixels = start + arange(bins)[:, None, None] * step, arange(size, dtype=dtypes.float32)[:, None]
    first = where(count > 1, clamp(unary.floor((pixels - 1 - begin) * divisor / step - 0.5), min=0.0), 0.0)
    numbers = first + arange(_NEAR)
    places = _on_image(begin + (numbers + 0.5) * step / divisor, size)
    return (where(numbers < count, clamp(1 - unary.abs(places - pixels), min=0.0), 0.0) / divisor).sum(3)


def _weighted(x: Tensor, which: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`rows @ image @ columns.mT` for each box. The images are stacked, since a copy for each box would be larger."""
    (count, channels, height, width), (boxes, bins, _) = x.shape, rows.shape
    if (volume := largest(boxes * bins * channels * width)) > _VOLUME:
        raise UnsupportedError(
            f"roi_align with sampling_ratio=-1 needs a tensor of {volume} elements here, more than TensorRT allows; "
            "give a positive sampling_ratio, or fewer boxes"
        )
    rows = where(which[:, None, None, None] == arange(count)[:, None], rows[:, :, None], 0.0)
    stacked = reshape(permute(x, 0, 2, 1, 3), [count * height, channels * width])
    strips = product(cast(reshape(rows, [boxes * bins, count * height]), x.dtype), stacked)
    result = product(reshape(strips, [boxes, bins * channels, width]), cast(columns, x.dtype), transposed=True)
    return reshape(result, [boxes, bins, channels, columns.shape[1]]).transpose(1, 2)


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Each box of an image, averaged into `output_size` bins, as `torchvision.ops.roi_align` gives.

    `boxes` has rows of (image, x1, y1, x2, y2), or is a list with rows of (x1, y1, x2, y2) for each image. A positive
    `sampling_ratio` costs far less than the default.
    """
    bins = per_axis(output_size, 2, "output_size", 1)
    if not is_number(sampling_ratio) or sampling_ratio % 1:
        raise ArgumentError(f"roi_align's sampling_ratio must be a whole number, but got {sampling_ratio!r}")
    network, which, corners = _regions(input, boxes)
    x = _image("roi_align", input, network)
    check_places("roi_align", which, x.shape[0])
    if 0 in corners.value.dims:
        return full([0, x.shape[1], *bins], 0, dtype=x.dtype)
    left, top, right, bottom = (corners * spatial_scale - (0.5 if aligned else 0.0)).unbind(1)
    extents = [extent if aligned else clamp(extent, min=1.0) for extent in (bottom - top, right - left)]
    axes = list(zip((top, left), extents, bins, x.shape[2:]))
    if sampling_ratio <= 0:
        return Tensor(_weighted(x, which, *(_adaptive_weights(*axis) for axis in axes)).value)
    down, across = (_even_places(start, extent, n, int(sampling_ratio), size) for start, extent, n, size in axes)
    which = clamp(which, 0, x.shape[0] - 1)[:, None, None, None, None]
    samples = _sampled(x, which, down[..., None, None], across[:, None, None])
    return Tensor(permute(cast(samples.mean((2, 4)), x.dtype), 0, 3, 1, 2).value)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and scaled by `mask`, as `torchvision.ops.deform_conv2d` gives."""
    name, network = "deform_conv2d", network_of(input, offset, mask)
    x = _image(name, input, network)
    channels = x.value.dims[1]
    groups = max(channels // max(weight.value.dims[1], 1), 1) if weight.ndim == 4 else 1
    check_operands(name, x, weight, bias, 2, groups, False)
    kernel, gaps = weight.shape[2:], per_axis(dilation, 2, "dilation", 1)
    steps, margins = per_axis(stride, 2, "stride", 1), per_axis(padding, 2, "padding")
    axes = list(zip(x.shape[2:], kernel, steps, margins, gaps))
    sizes = [(size + (2 * p - d * (k - 1) - 1)) // s + 1 for size, k, s, p, d in axes]
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise ShapeError(f"{name} has a kernel of {kernel}, too large for a tensor of shape {x.shape}")
    batch, taps = x.shape[0], math.prod(kernel)
    fields = offset.value.dims[1] // (2 * taps) if offset.ndim == 4 else 0  # the offset groups
    if fields < 1 or channels % fields:
        raise ShapeError(
            f"{name}'s offset needs {2 * taps} channels for each of some equal groups of {channels} input channels, "
            f"but has the shape {offset.shape}"
        )
    for label, given, each in ("offset", offset, 2), ("mask", mask, 1):
        wanted = x.shape[:1] + (fields * taps * each, *sizes)
        if given is not None and (given.ndim != 4 or any(map(differ, given.shape, wanted))):
            raise ShapeError(f"{name}'s {label} must have the shape {wanted}, but has {given.shape}")

    grid = [batch * fields, *kernel, *sizes]
    down, across = reshape(exactly(network, offset, dtypes.float32), [*grid[:3], 2, *sizes]).unbind(3)
    rows, columns = (arange(k)[:, None] * d + (arange(n) * s - p) for n, (_, k, s, p, d) in zip(sizes, axes))
    images = reshape(x, [grid[0], channels // fields, *x.shape[2:]])
    which = arange(grid[0])[:, None, None, None, None]
    samples = _sampled(images, which, down + rows[:, None, :, None], across + columns[:, None])
    if mask is not None:
        samples = samples * reshape(exactly(network, mask, dtypes.float32), [*grid, 1])
    # With each tap as a channel, what is left is a 1x1 convolution.
    taken = reshape(permute(cast(samples, x.dtype), 0, 5, 1, 2, 3, 4), [batch, channels * taps, *sizes])
    return conv2d(taken, reshape(weight, [weight.shape[0], -1, 1, 1]), bias, groups=groups)
