"""Normalization. Statistics are always taken in float32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from .. import backend
from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Operation, Tensor
from . import unary
from .base import as_operand, constant, differ, mask_of, network_of, refuses, require_floats
from .casts import cast, raw_as, to_float
from .elementwise import clamp_min
from .padding import pad
from .reductions import mean, norm, sum
from .shapes import along, broadcast_tensors, reshape, with_rank


@dataclass(eq=False)
class BatchNorm(Operation):
    """`x * scale + shift` over the channels."""

    scale: np.ndarray
    shift: np.ndarray


def _by_channel(vector: Tensor, x: Tensor) -> Tensor:
    return reshape(as_operand(vector), [-1] + [1] * (x.ndim - 2))


def _check_channels(name: str, x: Tensor, *vectors: Tensor | None) -> None:
    for vector in vectors:
        if x.ndim < 2 or (vector is not None and differ(x.shape[1], vector.shape[0])):
            count = "its" if vector is None else vector.shape[0]
            raise ShapeError(f"{name} takes {count} channels at dim 1, but got a tensor of shape {x.shape}")


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * _by_channel(weight, x)
    return x if bias is None else x + _by_channel(bias, x)


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    x = cast(x, dtypes.float32)
    centred = x - mean(x, axes, True)
    return centred * unary.rsqrt(mean(centred * centred, axes, True) + eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel. With `training=True` it uses the batch's statistics, and updates nothing."""
    _check_channels("batch_norm", input, running_mean, running_var, weight, bias)
    if training:
        return cast(_affine(_standardized(input, [0, *range(2, input.ndim)], eps), weight, bias), input.dtype)
    if running_mean is None or running_var is None:
        raise ArgumentError("batch_norm needs running_mean and running_var unless training=True")
    given = [
        as_operand(v)
        for v in (running_mean, running_var, 1.0 if weight is None else weight, 0.0 if bias is None else bias)
    ]
    if network_of(*given):
        scale = given[2] * unary.rsqrt(cast(given[1], dtypes.float32) + eps)
        return cast(_affine(cast(input, dtypes.float32), scale, given[3] - given[0] * scale), input.dtype)
    centre, variance, gain, offset = (vector.value.array.astype(np.float64) for vector in given)
    with np.errstate(all="ignore"):
        scales = gain / np.sqrt(variance + eps)
        shifts = offset - centre * scales
    factors = (constant(vector.astype(np.float32), *given) for vector in (scales, shifts))
    result = cast(_affine(cast(input, dtypes.float32), *factors), input.dtype)
    if not input.is_constant:
        input.network.operations.append(BatchNorm([input.value], result.value, scales, shifts))
    return result


def _trailing_axes(name: str, x: Tensor, shape: Any) -> list[int]:
    shape = [shape] if isinstance(shape, int) else list(shape)
    if not 0 < len(shape) <= x.ndim or any(map(differ, shape[::-1], x.shape[::-1])):
        raise ShapeError(f"{name} takes a shape that ends in {tuple(shape)}, but got a tensor of shape {x.shape}")
    return list(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalizes over the last axes, then applies `weight` and `bias`."""
    x, axes = input, _trailing_axes("layer_norm", input, normalized_shape)
    require_floats("layer_norm", x)
    for factor in weight, bias:
        if factor is not None and (factor.ndim != len(axes) or any(map(differ, factor.shape, x.shape[axes[0] :]))):
            raise ShapeError(f"layer_norm over {x.shape[axes[0] :]} got a weight or bias of shape {factor.shape}")
    sizes = x.value.dims[axes[0] :]
    if x.is_constant or min(sizes) < 0 or x.ndim == len(axes):
        result = _standardized(x, axes, eps) * (1 if weight is None else weight)
        return cast(result + (0 if bias is None else bias), x.dtype)
    scale = as_operand(np.ones(sizes, np.float32) if weight is None else weight)
    shift = as_operand(np.zeros(sizes, np.float32) if bias is None else bias)
    factors = (raw_as(x.network, with_rank(factor, x.ndim), x.dtype) for factor in (scale, shift))
    # TensorRT takes this layer's statistics in float32, whatever its type.
    return x.network.emit(backend.normalization_layer(), x.raw, *factors, mask_of(axes), epsilon=eps)


def rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides by the root mean square of the last axes. The default `eps` is float32's in every precision."""
    axes, x = _trailing_axes("rms_norm", input, normalized_shape), cast(input, dtypes.float32)
    eps = float(ml_dtypes.finfo(np.float32).eps) if eps is None else eps
    result = x * unary.rsqrt(mean(x * x, axes, True) + eps)
    return cast(result if weight is None else result * weight, input.dtype)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalizes each sample over each group of its channels."""
    _check_channels("group_norm", input, weight, bias)
    if num_groups < 1 or differ(input.shape[1] % num_groups, 0):
        raise ShapeError(f"group_norm can't split a tensor of shape {input.shape} into {num_groups} groups")
    size = input.shape[1] // num_groups * math.prod(input.shape[2:])
    groups = _standardized(reshape(input, input.shape[0], num_groups, size), [2], eps)
    return cast(_affine(reshape(groups, input.shape), weight, bias), input.dtype)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel of each sample. It updates no running statistics."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    _check_channels("instance_norm", input, weight, bias)
    return cast(_affine(_standardized(input, range(2, input.ndim), eps), weight, bias), input.dtype)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divides by a power of the mean square of `size` neighbouring channels."""
    if input.ndim < 3:
        raise ShapeError(f"local_response_norm takes at least 3 axes, but got a tensor of shape {input.shape}")
    if any(type(length) is int and not length for length in input.shape):  # torch keeps even an integer type then
        return input
    x = cast(input, dtypes.float32)  # by slices, since TensorRT's own layer takes only odd sizes up to 15
    squares = pad(x * x, [0, 0] * (x.ndim - 2) + [size // 2, (size - 1) // 2])
    total = along(squares, 1, 0, x.shape[1])
    for offset in range(1, size):
        total = total + along(squares, 1, offset, x.shape[1])
    scaled = total * (alpha / size) if input.is_floating_point() else total // size * alpha  # as torch pools integers
    return cast(x / (scaled + k) ** beta, to_float(input).dtype)


@refuses("out")
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is larger."""
    x = cast(input, dtypes.float32)
    return cast(x / clamp_min(norm(x, p, dim, True), eps), input.dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`."""
    a, b = broadcast_tensors(to_float(x1), to_float(x2))
    return sum(normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps), dim)
