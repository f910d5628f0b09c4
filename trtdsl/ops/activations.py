"""Activation functions."""

import math
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import Tensor
from . import unary
from .base import axis_of, choice, constant, differ
from .casts import cast, raw_as, to_float
from .elementwise import clamp, maximum, scalar_as, where
from .reductions import amax, sum
from .shapes import reshape
from .slicing import chunk

_NUMPY: dict[str, Any] = {
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
    "CLIP": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "LEAKY_RELU": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "ELU": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "GELU_ERF": lambda x: x / 2 * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))),
    "GELU_TANH": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(0, beta * x),
    "SOFTSIGN": lambda x: x / (1 + np.abs(x)),
}


def _activation(input: Tensor, kind: str, **attributes: float) -> Tensor:
    x = to_float(input)
    if not x.is_constant:
        return x.network.emit("activation", x.raw, getattr(trt.ActivationType, kind), **attributes)
    with np.errstate(all="ignore"):
        return cast(constant(_NUMPY[kind](x.value.array.astype(np.float64), **attributes), x), x.dtype)


def _finish(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.write(result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    plain = input.is_constant or not input.is_floating_point()
    return _finish(input, maximum(input, 0) if plain else _activation(input, "RELU"), inplace)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return _activation(input, "SIGMOID")


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _activation(input, "TANH")


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` held between `min_val` and `max_val`."""
    if min_val > max_val:
        raise ArgumentError(f"hardtanh's min_val {min_val} is above its max_val {max_val}")
    if not input.is_floating_point():
        return _finish(input, cast(clamp(input, min_val, max_val), input.dtype), inplace)
    return _finish(input, _activation(input, "CLIP", alpha=min_val, beta=max_val), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` held between 0 and 6."""
    return hardtanh(input, 0.0, 6.0, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _finish(input, _activation(input, "LEAKY_RELU", alpha=negative_slope), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _finish(input, _activation(input, "ELU", alpha=alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    return _finish(input, where(input > 0, input, alpha * unary.expm1(input / alpha)), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(input, 1.6733)`, the self-normalizing ELU."""
    return _finish(input, _activation(input, "SELU", alpha=1.6732632423543772, beta=1.0507009873554805), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution's CDF at `input`. `approximate` is "none" or "tanh"."""
    choice("approximate", approximate, ("none", "tanh"))
    return _activation(input, "GELU_ERF" if approximate == "none" else "GELU_TANH")


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _finish(input, input * sigmoid(input), inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _finish(input, input * tanh(softplus(input)), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`input / 6 + 0.5`, held between 0 and 1."""
    return _finish(input, _activation(input, "HARD_SIGMOID", alpha=1 / 6, beta=0.5), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _finish(input, input * hardsigmoid(input), inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    if not beta:
        raise ArgumentError("softplus divides by beta, which can't be 0")
    x = cast(input, dtypes.float32)  # exp overflows fp16 from 11 on
    return cast(where(x * beta > threshold, x, _activation(x, "SOFTPLUS", alpha=1 / beta, beta=beta)), input.dtype)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return _activation(input, "SOFTSIGN")


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`."""
    return -softplus(-input)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - tanh(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` where `abs(input) > lambd`, and 0 elsewhere."""
    return where(unary.abs(input) <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` moved towards 0 by up to `lambd`."""
    return input - clamp(input, -lambd, lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where `input <= threshold`, and `input` elsewhere."""
    threshold, value = scalar_as(input.dtype, threshold), scalar_as(input.dtype, value)
    return _finish(input, where(input <= threshold, value, input), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`input` where it is positive, and `weight * input` elsewhere, with one slope or one for each channel."""
    count = weight.numel()
    if count != 1 and (input.ndim < 2 or differ(input.shape[1], count)):
        raise ShapeError(f"prelu has {count} slopes, but got a tensor of shape {input.shape}")
    slopes = reshape(weight, [count if axis == 1 else 1 for axis in range(input.ndim)])
    if input.is_constant:
        return where(input > 0, input, input * slopes)
    return input.network.emit("parametric_relu", input.raw, raw_as(input.network, slopes, input.dtype))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if input.shape[axis_of(input, dim)] % 2:
        raise ShapeError(f"glu needs an even size at dim {dim}, but got a tensor of shape {input.shape}")
    value, gate = chunk(input, 2, dim)
    return value * sigmoid(gate)


def _softmax_input(input: Tensor, dim: int | None, dtype: Any) -> tuple[Tensor, int]:
    implicit = 0 if input.ndim in (0, 1, 3) else 1  # torch's rule for dim=None
    x = to_float(input) if dtype is None else cast(input, dtypes.as_dtype(dtype))
    return x, axis_of(x, implicit if dim is None else dim)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    x, axis = _softmax_input(input, dim, dtype)
    if x.is_constant:
        return cast(unary.exp(log_softmax(x, axis, dtype=dtypes.float32)), x.dtype)
    if x.ndim < 2:  # TensorRT wants 2 axes
        return reshape(softmax(reshape(x, 1, x.numel()), 1), x.shape)
    return x.network.emit("softmax", x.raw, axes=1 << axis)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The softmax of `-input` along `dim`."""
    return softmax(-input, dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """The logarithm of the softmax along `dim`."""
    x, axis = _softmax_input(input, dim, dtype)
    if 0 in x.value.dims:
        return Tensor(x.value)
    shifted = cast(x, dtypes.float32) - amax(x, axis, True)
    return cast(shifted - unary.log(sum(unary.exp(shifted), axis, True)), x.dtype)


# `torch.softmax` and the method, whose third argument isn't that of `F.softmax`.
def tensor_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return softmax(input, dim, dtype=dtype)


def tensor_log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The logarithm of the softmax along `dim`."""
    return log_softmax(input, dim, dtype=dtype)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Returns `input`. Unless `p` is 0 it needs `training=False`, which `self.training` always is."""
    if training and p:
        raise UnsupportedError("dropout doesn't support training=True; pass training=self.training")
    return input
