"""torch's functions that have no namesake here, or that torch calls in another way than users do."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import nn
from ...compat import torch_names as td
from ...core import dtypes
from ...errors import ShapeError, UnsupportedError
from ...graph import Tensor
from ...nn import functional as F
from ...ops.base import differ
from ...ops.casts import to_float
from ...ops.elementwise import rounded_once

Function = Callable[..., Any]


def write_out(out: Any, result: Any) -> Any:
    """`out=`, for a tensor of the result's shape."""
    if not isinstance(out, Tensor) or out.ndim != result.ndim or any(map(differ, out.shape, result.shape)):
        raise ShapeError("out= must be one tensor of the result's shape; or leave it out, and use the result")
    return out.copy_(result)


def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return torch.empty(0, dtype=getattr(torch, input.dtype.name)).type()
    return input.to(dtype if isinstance(dtype, torch.dtype) else torch.empty(0).type(dtype).dtype)


def _recurrent(kind: Any, **options: Any) -> Function:
    """What torch's layer calls, as the forward of ours."""

    def run(input: Tensor, hx: Any, weights: Any, *settings: Any) -> Any:
        if not isinstance(weights, list | tuple) or not isinstance(settings[0], bool):
            raise UnsupportedError("a packed sequence can't be traced, since its shape depends on the lengths' values")
        bias, layers, _, _, both, batch_first = settings
        first, last = (hx[0], hx[-1]) if isinstance(hx, list | tuple) else (hx, hx)
        width, projected = last.shape[-1], first.shape[-1]
        more = options | ({"proj_size": projected} if projected != width else {})
        layer = kind(weights[0].shape[1], width, layers, bias=bias, batch_first=batch_first, bidirectional=both, **more)
        vars(layer).update(zip(layer.state_dict(), weights, strict=True))
        output, state = layer.forward(input, hx)
        return output, *(state if isinstance(state, tuple) else [state])

    return run


def _cell(kind: Any, **options: Any) -> Function:
    def run(input: Tensor, hx: Any, *weights: Any) -> Any:
        weights = tuple(weight for weight in weights if weight is not None)
        layer = kind(weights[0].shape[1], weights[1].shape[1], len(weights) > 2, **options)
        vars(layer).update(zip(layer.state_dict(), weights, strict=True))
        return layer.forward(input, hx)

    return run


def _in_place(function: Function) -> Function:
    return lambda input, *args, **kwargs: input.copy_(function(input, *args, **kwargs))


def _batch_norm(input: Tensor, mean: Any, var: Any, *args: Any, **kwargs: Any) -> Tensor:
    if kwargs.get("training") and mean is not None:
        raise UnsupportedError("batch_norm is in training mode, but a network only infers; call model.eval() first")
    return F.batch_norm(input, mean, var, *args, **kwargs)


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    return td.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def _tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    first, second = list("abcdefgh"[: a.ndim]), list("ijklmnop"[: b.ndim])
    for i, j in zip(left, right, strict=True):
        second[j] = first[i]
    kept = [letter for letter in first + second if (first + second).count(letter) == 1]
    return td.einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", a, b)


def _logit(input: Tensor, eps: float | None = None) -> Tensor:
    x = input.float()
    x = x if eps is None else td.where(x < eps, eps, x.clamp(max=1 - eps))
    return (x / (1 - x)).log().to(input.dtype if input.is_floating_point() else x.dtype)


def _erfc(input: Tensor) -> Tensor:
    """`1 - erf(x)` has few digits left from 2 on, where Laplace's continued fraction needs only six terms."""
    x = input.float()
    far = x.clamp(2, 11)
    fraction = (twice := 2 * far * far) + 25
    for n in range(6, 0, -1):
        fraction = twice + (4 * n - 3) - (2 * n - 1) * 2 * n / fraction
    tail = (-far * far).exp() * far * (2 / math.sqrt(math.pi)) / fraction
    return td.where(x > 2, tail, 1 - x.erf()).to(to_float(input).dtype)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scaled by the longer side, whose square may overflow or vanish."""
    a, b = a.abs(), b.abs()
    short, long = td.where(a < b, a, b), td.where(a < b, b, a)  # an engine's minimum and maximum may drop a NaN
    ratio = td.where(short == 0, 0.0, short / long)
    return td.where(a.isinf() | b.isinf(), math.inf, long * (1 + ratio * ratio).sqrt())


def _angle(input: Any) -> Tensor:
    if not isinstance(input, Tensor):
        return input.angle()
    return td.where(input.isnan(), to_float(input), td.where(input < 0, math.pi, 0.0))


def _rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    return functools.reduce(lambda x, _: x.flip(dims[1]).transpose(*dims), range(k % 4), input).clone()


def _roi_align(input: Tensor, boxes: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool) -> Any:
    return td.roi_align(input, boxes, (height, width), scale, ratio, aligned)


def _deform_conv2d(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *numbers: Any) -> Any:
    stride, padding, dilation = numbers[0:2], numbers[2:4], numbers[4:6]
    return td.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask if numbers[8] else None)


def _method(name: str) -> Function:
    return lambda input, *args, **kwargs: getattr(input, name)(*args, **kwargs)


_ALIASES = {
    "absolute": "abs", "negative": "neg", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne", "fix": "trunc",
    "subtract": "sub", "divide": "div", "swapdims": "transpose", "ravel": "flatten", "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__", "split_with_sizes": "split", "linalg.matmul": "matmul",
    "special.expit": "sigmoid", "special.erf": "erf", "special.expm1": "expm1", "special.log1p": "log1p",
    "special.softmax": "softmax", "special.log_softmax": "log_softmax", "special.logsumexp": "logsumexp",
}  # fmt: skip

# A plain name is both a method and a function of `torch`.
_EXTRAS: dict[str, Function] = {
    **{name: _method(ours) for name, ours in _ALIASES.items()},
    "__deepcopy__": lambda input, memo: input.clone(),
    "__format__": lambda input, spec: format(input.item(), spec) if spec else repr(input),
    "type": _type,
    "is_contiguous": lambda input, memory_format=torch.contiguous_format: memory_format == torch.contiguous_format,
    "is_complex": lambda input: not isinstance(input, Tensor),
    "element_size": lambda input: input.dtype.itemsize,
    "detach_": lambda input: input,
    "real": lambda input: input if isinstance(input, Tensor) else input.real,
    "imag": lambda input: input.imag,
    "angle": _angle,
    # An engine can't raise, so checks of values are left out.
    "_assert": lambda condition, message: None if isinstance(condition, Tensor) else td._assert(condition, message),
    "_assert_async": lambda *args: None,
    "_is_all_true": lambda input: input.all() if input.is_constant else td.tensor(True),
    "_nested_tensor_from_mask_left_aligned": lambda *args: False,  # which keeps an encoder off its nested tensors
    "addcdiv": lambda input, tensor1, tensor2, *, value=1: rounded_once(
        lambda a, b, c: a + value * b / c, input, tensor1, tensor2
    ),
    "rsub": lambda input, other, *, alpha=1: td.sub(other, input, alpha=alpha),
    "frac": lambda input: input - input.trunc(),
    "erfc": _erfc,
    "hypot": lambda input, other: rounded_once(_hypot, input, other),
    "mv": lambda input, vec: input @ vec,
    "count_nonzero": lambda input, dim=None: (input != 0).sum(dim),
    "deg2rad": lambda input: input * (math.pi / 180),
    "rad2deg": lambda input: input * (180 / math.pi),
    "fliplr": lambda input: input.flip(1),
    "flipud": lambda input: input.flip(0),
    "scalar_tensor": lambda value, dtype=dtypes.float32, **options: td.tensor(value, dtype, **options),
    "logit": _logit,
    "special.logit": _logit,
    "rot90": _rot90,
    "functional.cdist": _cdist,
    "functional.tensordot": _tensordot,
    "dropout": lambda input, p, train: F.dropout(input, p, train),
    "layer_norm": lambda input, shape, weight=None, bias=None, eps=1e-5, *_: F.layer_norm(
        input, shape, weight, bias, eps
    ),
    "rms_norm": F.rms_norm,
    "nn.functional.batch_norm": _batch_norm,
    "nn.functional.alpha_dropout": F.dropout,
    "nn.functional.feature_alpha_dropout": F.dropout,
    "nn.functional.rrelu": lambda input, lower, upper, training, inplace: F.leaky_relu(
        input, (lower + upper) / 2, inplace
    ),
    **{f"nn.functional.{name}_": _in_place(getattr(F, name)) for name in ("leaky_relu", "elu", "hardtanh")},
    **{
        f"nn.functional.{name}_with_indices": functools.partial(getattr(F, name), return_indices=True)
        for name in F.__all__
        if "max_pool" in name
    },
    "lstm": _recurrent(nn.LSTM),
    "gru": _recurrent(nn.GRU),
    "rnn_tanh": _recurrent(nn.RNN),
    "rnn_relu": _recurrent(nn.RNN, nonlinearity="relu"),
    "lstm_cell": _cell(nn.LSTMCell),
    "gru_cell": _cell(nn.GRUCell),
    "rnn_tanh_cell": _cell(nn.RNNCell),
    "rnn_relu_cell": _cell(nn.RNNCell, nonlinearity="relu"),
    "torchvision.roi_align": _roi_align,
    "torchvision.deform_conv2d": _deform_conv2d,
}


def find(name: str) -> Function | None:
    """The function for a method's name, or for a function's full one."""
    return _EXTRAS.get(name.removeprefix("torch."))
