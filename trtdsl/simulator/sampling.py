"""Layers that interpolate: resize and grid sample."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from .layer import Layer, Rule, along, choose

_ROUNDING: dict[str, Rule] = {
    "FLOOR": torch.floor,
    "CEIL": torch.ceil,
    "HALF_UP": lambda position: (position + 0.5).floor(),
    "HALF_DOWN": lambda position: (position - 0.5).ceil(),
}

# Each divides last, so that a position that is a whole or a half number is exactly that.
_POSITIONS: dict[str, Rule] = {
    "ALIGN_CORNERS": lambda index, old, new: index * (old - 1) / max(new - 1, 1),
    "ASYMMETRIC": lambda index, old, new: index * old / new,
    "HALF_PIXEL": lambda index, old, new: (index + 0.5) * old / new - 0.5,
}


def _cubic(distance: torch.Tensor, a: float) -> torch.Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return torch.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _resize_axis(layer: Layer, x: torch.Tensor, axis: int, new: int) -> torch.Tensor:
    old = x.shape[axis]
    index = torch.arange(new, dtype=torch.float64, device=x.device)
    position = choose(_POSITIONS, layer.coordinate_transformation)(index, old, new)
    if new == 1 and layer.selector_for_single_pixel.name == "UPPER":
        position = index

    def take(indices: torch.Tensor) -> torch.Tensor:
        return x.index_select(axis, indices.long().clamp(0, old - 1))

    reach = choose({"NEAREST": 0, "LINEAR": 1, "CUBIC": 2}, layer.resize_mode)
    if not reach:
        return take(choose(_ROUNDING, layer.nearest_rounding)(position))
    taps = position.floor() + torch.arange(1 - reach, reach + 1, device=x.device)[:, None]
    distance = (taps - position).abs()
    weights = 1 - distance if reach == 1 else _cubic(distance, layer.cubic_coeff)
    if layer.exclude_outside:
        weights = weights * ((taps >= 0) & (taps < old))
        weights = weights / weights.sum(0)
    return sum(take(tap) * along(weight.float(), axis, x.ndim) for tap, weight in zip(taps, weights))


def resize(layer: Layer, x: torch.Tensor, shape: torch.Tensor | None = None) -> torch.Tensor:
    if shape is None and len(layer.scales):
        sizes = [math.floor(np.float32(size) * np.float32(scale)) for size, scale in zip(x.shape, layer.scales)]
    else:
        sizes = layer.integers("shape", shape) or list(x.shape)
    for axis, size in enumerate(sizes):
        if size != x.shape[axis]:
            x = _resize_axis(layer, x, axis, size)
    return x


def grid_sample(layer: Layer, x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    mode = choose({"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}, layer.interpolation_mode)
    outside = choose({"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}, layer.sample_mode)
    return F.grid_sample(x, grid, mode, outside, layer.align_corners)


RULES: dict[str, Rule] = {"RESIZE": resize, "GRID_SAMPLE": grid_sample}
