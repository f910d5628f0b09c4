"""Padding, and moving pixels between space and channels."""

from collections.abc import Sequence
from typing import Any

from ..core import dtypes
from ..core.expr import sym_max, sym_min
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.sizes import Int, Sizes
from . import slicing
from .base import as_size, choice, differ, network_of, per_axis, same, size_list
from .casts import cast, exactly
from .creation import arange
from .elementwise import where
from .gathering import take_along
from .shapes import permute, reshape, strided

_MODES = {"constant": "FILL", "reflect": "REFLECT", "replicate": "CLAMP", "circular": "WRAP"}


def pad(input: Tensor, pad: Sequence[Int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by a (before, after) pair for each of the last axes, the last one first. A negative width crops."""
    choice("mode", mode, _MODES)
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad takes a pair for each of the last axes of the shape {input.shape}, but got {pad}")
    if value and mode != "constant":
        raise ArgumentError(f"pad's value needs mode='constant', but got {mode!r}")
    widths = [as_size(width) for width in pad] + [0] * (2 * input.ndim - len(pad))
    before, after = widths[-2::-2], widths[::-2]
    if all(same(width, 0) for width in widths):
        return Tensor(input.value)
    sizes = [size + a + b for size, a, b in zip(input.shape, before, after)]
    for size, result, *sides in zip(input.shape, sizes, before, after):
        if all(isinstance(v, int) for v in (size, *sides)):
            limit = {"reflect": max(size - 1, 0), "circular": size}.get(mode, max(sides))
            if result < 0 or max(sides) > limit:
                raise ShapeError(f"{mode} padding of {tuple(pad)} doesn't fit a tensor of shape {input.shape}")
    if mode == "circular" and any(isinstance(width, int) and width < 0 for width in widths):  # torch crops first
        kept = [size + sym_min(a, 0) + sym_min(b, 0) for size, a, b in zip(input.shape, before, after)]
        input = strided(input, [sym_max(-width, 0) for width in before], kept, [1] * input.ndim)
        before = [sym_max(width, 0) for width in before]
    return strided(input, [-width for width in before], sizes, [1] * input.ndim, _MODES[mode], value or 0)


def pad_widths(before: Sequence[Int], after: Sequence[Int]) -> list[Int]:
    """The padding of each of the last axes, in the order that `pad` takes."""
    return [width for pair in zip(before[::-1], after[::-1]) for width in pair]


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each window of an image as a column: (N, C * kernel height * kernel width, windows)."""
    if input.ndim not in (3, 4):
        raise ShapeError(f"unfold takes 4 axes, or 3 unbatched, but got a tensor of shape {input.shape}")
    kernel, gaps = per_axis(kernel_size, 2, "kernel_size", 1), per_axis(dilation, 2, "dilation", 1)
    (top, left), steps = per_axis(padding, 2, "padding"), per_axis(stride, 2, "stride", 1)
    x, first = pad(input, (left, left, top, top)), input.ndim - 2
    for axis, size, gap, step in zip((first, first + 1), kernel, gaps, steps):
        x = slicing.unfold(x, axis, gap * (size - 1) + 1, step)[..., ::gap]
    return x.movedim((-2, -1), (first, first + 1)).flatten(-2).flatten(first - 1, first + 1)


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """An image of `output_size` from columns such as `unfold` gives. Where windows overlap, they add up."""
    kernel, gaps = per_axis(kernel_size, 2, "kernel_size", 1), per_axis(dilation, 2, "dilation", 1)
    margins, steps = per_axis(padding, 2, "padding"), per_axis(stride, 2, "stride", 1)
    sizes, taps = size_list([output_size]), kernel[0] * kernel[1]
    sizes = sizes * 2 if len(sizes) == 1 else sizes
    if len(sizes) != 2 or any(isinstance(size, int) and size < 1 for size in sizes):
        raise ArgumentError(f"fold's output_size must be one or 2 positive sizes, but got {output_size!r}")
    axes = list(zip(sizes, kernel, gaps, margins, steps))
    counts = [(size + (2 * p - d * (k - 1) - 1)) // s + 1 for size, k, d, p, s in axes]
    if any(isinstance(count, int) and count < 1 for count in counts):
        raise ShapeError(f"fold has a kernel of {kernel}, too large for an output_size of {output_size}")
    if input.ndim not in (2, 3) or differ(input.shape[-2] % taps, 0) or differ(input.shape[-1], counts[0] * counts[1]):
        raise ShapeError(f"fold needs the shape (N, C * {taps}, {counts[0] * counts[1]}), but got {input.shape}")
    planes, network = [*input.shape[:-2], input.shape[-2] // taps], network_of(*sizes)
    x = exactly(network, input, dtypes.float32 if input.is_floating_point() else None)
    x = reshape(x, [*planes, *kernel, *counts]).transpose(-3, -2)
    x = reshape(x, [*planes, kernel[0] * counts[0], kernel[1] * counts[1]])
    for axis, count, (size, k, d, p, s) in zip((x.ndim - 2, x.ndim - 1), counts, axes):
        # Each pixel reads the windows that can cover it, so nothing is scattered.
        pixels = arange(size)[:, None] + p
        windows = pixels // s - arange(d * (k - 1) // s + 1)
        offsets = pixels - windows * s
        covers = (windows > -1) & (windows < count) & (offsets % d == 0) & (offsets < d * k)
        parts = take_along(x, axis, where(covers, offsets // d * count + windows, 0))
        x = where(covers[..., None] if axis < x.ndim - 1 else covers, parts, False).sum(axis + 1)
    return Tensor(cast(x, input.dtype).value)


def _divided(name: str, x: Tensor, axes: Sequence[int], factor: int) -> list[Any]:
    if x.ndim < 3 or factor < 1 or any(differ(x.shape[axis] % factor, 0) for axis in axes):
        raise ShapeError(f"{name} can't divide the shape {x.shape} by {factor}")
    return [x.shape[axis] // factor for axis in axes]


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Moves channels into space: (C * r * r, H, W) becomes (C, H * r, W * r)."""
    r = upscale_factor
    (channels,) = _divided("pixel_shuffle", input, [-3], r * r)
    *batch, _, height, width = input.shape
    blocks = reshape(input, [input.shape[:-3].numel(), channels, r, r, height, width])
    return Tensor(reshape(permute(blocks, 0, 1, 4, 2, 5, 3), [*batch, channels, height * r, width * r]).value)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Moves space into channels: (C, H * r, W * r) becomes (C * r * r, H, W)."""
    r = downscale_factor
    height, width = _divided("pixel_unshuffle", input, [-2, -1], r)
    *batch, channels, _, _ = input.shape
    blocks = reshape(input, [input.shape[:-3].numel(), channels, height, r, width, r])
    return Tensor(reshape(permute(blocks, 0, 1, 3, 5, 2, 4), [*batch, channels * r * r, height, width]).value)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of `groups` equal groups."""
    (size,) = _divided("channel_shuffle", input, [1], groups)
    return Tensor(input.unflatten(1, (groups, size)).transpose(1, 2).flatten(1, 2).value)
