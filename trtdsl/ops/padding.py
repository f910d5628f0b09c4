"""Padding, and moving pixels between space and channels."""

from collections.abc import Sequence
from typing import Any

from ..core.expr import sym_max, sym_min
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.sizes import Int, Sizes
from . import slicing
from .base import as_size, choice, differ, per_axis, same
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
