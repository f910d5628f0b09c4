"""Resampling: `interpolate` and `grid_sample`."""

import math
from collections.abc import Sequence
from typing import Any

from ..backend import trt
from ..core import dtypes
from ..core.expr import sym_max, sym_min
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import SymInt, Tensor
from ..graph.ratios import floored_product
from ..graph.sizes import Int, Sizes
from . import unary
from .base import as_operand, as_size, choice, differ, is_number, needs_network, same
from .casts import cast, raw_as, to_float
from .creation import arange
from .elementwise import clamp, where
from .gathering import sample_windows, take_along
from .pooling import adaptive
from .shapes import on_axis, unsqueeze

Scales = float | Tensor | Sequence[float | Tensor]  # a ratio of dynamic sizes is a Tensor
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _spread(value: Any, x: Tensor, name: str) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * (x.ndim - 2)
    if len(values) != x.ndim - 2:
        raise ShapeError(f"interpolate's {name} {value} doesn't fit a tensor of shape {x.shape}")
    return values


def _scaled(size: Any, factor: Any) -> Any:
    if not is_number(factor):
        return math.floor(size * factor)
    if not 0 < factor < math.inf:
        raise ArgumentError(f"interpolate's scale_factor must be positive and finite, but got {factor}")
    if float(factor).is_integer():
        return size * int(factor)
    return floored_product(size, float(factor)) if isinstance(size, SymInt) else math.floor(size * float(factor))


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resamples the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    """
    choice("mode", mode, ("nearest", "nearest-exact", "area", *_RANKS))
    rank = input.ndim - 2
    if not 1 <= rank <= 3 or _RANKS.get(mode, rank) != rank:
        raise ShapeError(f"interpolate with mode={mode!r} can't take a tensor of shape {input.shape}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either size or scale_factor")
    if align_corners is not None and mode not in _RANKS:
        raise ArgumentError(f"interpolate's align_corners doesn't apply to mode={mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"interpolate's antialias needs mode='bilinear' or 'bicubic', but got {mode!r}")
    factors: list[Any] = [None] * rank if scale_factor is None else _spread(scale_factor, input, "scale_factor")
    factors = [f.item() if isinstance(f, Tensor) and f.is_constant else f for f in factors]
    if size is None:
        sizes = [_scaled(have, factor) for have, factor in zip(input.shape[2:], factors)]
    else:
        sizes = [as_size(value) for value in _spread(size, input, "size")]
    if any(isinstance(value, int) and value < 1 for value in sizes):
        raise ShapeError(f"interpolate would leave nothing of a tensor of shape {input.shape}")
    if mode == "area":
        return adaptive("interpolate", input, rank, sizes, False)
    if recompute_scale_factor or align_corners:
        factors = [None] * rank
    x = to_float(input)
    if antialias:
        for axis, (want, factor) in enumerate(zip(sizes, factors), 2):
            x = _filter(x, axis, want, factor, mode, bool(align_corners))
        return cast(x, input.dtype)
    # TensorRT takes the ratio from the sizes, and rounds in its own way, so other cases are computed by axis.
    ratios = [_whole_ratio(*values) for values in zip(x.shape[2:], sizes, factors)]
    by_size = all(
        f is None or r or (isinstance(want, int) and have * f == want)
        for have, want, f, r in zip(x.shape[2:], sizes, factors, ratios)
    )
    has_layer = all(ratios) if mode.startswith("nearest") else by_size and mode != "bicubic"
    if has_layer and not x.is_constant:
        return cast(_resize(x, sizes, mode, bool(align_corners)), input.dtype)
    for axis, (want, factor) in enumerate(zip(sizes, factors), 2):
        x = _resample(x, axis, want, factor, mode, bool(align_corners))
    return cast(x, input.dtype)


def _whole_ratio(have: Any, want: Any, factor: float | None) -> bool:
    if factor is not None:
        return is_number(factor) and float(factor).is_integer()
    return same(have, want) or (isinstance(have, int) and isinstance(want, int) and want % have == 0)


def _resize(x: Tensor, sizes: list[Any], mode: str, align_corners: bool) -> Tensor:
    shape, transform = [*x.shape[:2], *sizes], trt.ResizeCoordinateTransformation
    static = all(isinstance(size, int) for size in shape)
    options: dict[str, Any] = {"shape": shape} if static else {"inputs": {1: x.network.sizes(shape)}}
    if mode.startswith("nearest"):  # by a whole ratio, both kinds repeat each element
        options |= {"resize_mode": trt.InterpolationMode.NEAREST, "coordinate_transformation": transform.ASYMMETRIC}
        return x.network.emit("resize", x.raw, nearest_rounding=trt.ResizeRoundMode.FLOOR, **options)
    coordinates = transform.ALIGN_CORNERS if align_corners else transform.HALF_PIXEL
    selector = trt.ResizeSelector.UPPER if align_corners else trt.ResizeSelector.FORMULA
    options |= {"resize_mode": trt.InterpolationMode.LINEAR, "coordinate_transformation": coordinates}
    return x.network.emit("resize", x.raw, selector_for_single_pixel=selector, **options)


def _resample(x: Tensor, axis: int, count: Any, factor: float | None, mode: str, align_corners: bool) -> Tensor:
    """One axis by gathers, with torch's float32 coordinates."""
    size, index = x.shape[axis], arange(count, dtype=dtypes.float32)
    if align_corners:
        place = index * (as_operand(size - 1) / sym_max(count - 1, 1))
    else:
        step = as_operand(size) / count if factor is None else 1 / factor
        place = index * step if mode == "nearest" else (index + 0.5) * step
        place = place if mode.startswith("nearest") else place - 0.5
    if mode in ("linear", "bilinear", "trilinear"):
        place = clamp(place, min=0.0)
    floor = unary.floor(place)

    def tap(offset: int) -> Tensor:
        return take_along(x, axis, clamp(cast(floor, dtypes.int64) + offset, 0, size - 1))

    if mode.startswith("nearest"):
        return tap(0)
    t = on_axis(place - floor, x, axis)
    weights = {0: 1 - t, 1: t}
    if mode == "bicubic":  # Keys' kernel with a = -0.75
        weights = {k: (1.25 * d - 2.25) * d * d + 1 for k, d in ((0, t), (1, 1 - t))}
        weights |= {k: ((-0.75 * d + 3.75) * d - 6) * d + 3 for k, d in ((-1, t + 1), (2, 2 - t))}
    first, *rest = (tap(offset) * cast(weight, x.dtype) for offset, weight in weights.items())
    return sum(rest, first)


def _filter(x: Tensor, axis: int, count: Any, factor: Any, mode: str, align_corners: bool) -> Tensor:
    """One axis with antialiasing: when shrinking, the kernel is stretched over the pixels that merge."""
    size, radius = x.shape[axis], 1 if mode == "bilinear" else 2
    if align_corners:
        step = (size - 1) / sym_max(count - 1, 1) * sym_min(count - 1, 1)
    else:
        step = size / count if factor is None else 1 / factor
    stretch = clamp(as_operand(step), min=1.0)
    centres = unsqueeze(arange(count, dtype=dtypes.float32) + 0.5, 1) * step
    first = cast(clamp(centres - radius * stretch + 0.5, min=0.0), dtypes.int64)
    places = first + arange(2 * radius * sym_max(math.ceil(step), 1) + 1)
    d = unary.abs(places - centres + 0.5) / stretch
    if mode == "bilinear":
        weights = 1 - d
    else:  # Keys' kernel with a = -0.5, as in Pillow
        weights = where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2)
    weights = where((d < radius) & (places < size), weights, 0.0)
    return sample_windows(x, axis, clamp(places, max=size - 1), weights / weights.sum(1, True))


def affine_grid(theta: Tensor, size: Sequence[Int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta`. Images only, not volumes."""
    if len(size) != 4:
        raise UnsupportedError(f"affine_grid doesn't support a size of {len(size)} axes, only (N, C, H, W)")
    if theta.ndim != 3 or any(map(differ, theta.shape, (size[0], 2, 3))):
        raise ShapeError(f"affine_grid takes a theta of shape ({size[0]}, 2, 3), but got {theta.shape}")
    rows, columns = ((2 * arange(n) + (1 - n)) / (sym_max(n - 1, 1) if align_corners else n) for n in size[2:])
    a, b, offset = cast(theta, dtypes.float32)[:, None, None].unbind(-1)
    return cast(a * columns[:, None] + b * rows[:, None, None] + offset, theta.dtype)


@needs_network
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Samples `input` at the (x, y) points of `grid`, which go from -1 to 1. Images only, not volumes."""
    modes = {"bilinear": "LINEAR", "nearest": "NEAREST", "bicubic": "CUBIC"}
    borders = {"zeros": "FILL", "border": "CLAMP", "reflection": "REFLECT"}
    choice("mode", mode, modes)
    choice("padding_mode", padding_mode, borders)
    if input.ndim == 5:
        raise UnsupportedError("grid_sample doesn't support 5 axes, since TensorRT samples only images")
    if input.ndim != 4 or grid.ndim != 4 or differ(grid.shape[3], 2) or differ(grid.shape[0], input.shape[0]):
        raise ShapeError(f"grid_sample takes (N, C, H, W) and (N, h, w, 2), but got {input.shape} and {grid.shape}")
    network = input.network
    result = network.emit(  # 16-bit coordinates would be off by a good part of a pixel
        "grid_sample",
        *(raw_as(network, as_operand(x), dtypes.float32) for x in (input, grid)),
        interpolation_mode=getattr(trt.InterpolationMode, modes[mode]),
        sample_mode=getattr(trt.SampleMode, borders[padding_mode]),
        align_corners=bool(align_corners),
    )
    return cast(result, input.dtype)
