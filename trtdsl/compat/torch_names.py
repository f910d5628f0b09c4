"""The names that `trtdsl` shares with `torch` and `torchvision.ops`."""

# ruff: noqa: I001  (it would give each imported name a line)
from math import e, inf, nan, pi

import numpy as np
from ml_dtypes import finfo, iinfo

from ..core import dtypes
from ..core.dtypes import bfloat16, float16, float32, int8, int32, int64, uint8
from ..core.expr import sym_max, sym_min
from ..graph import Size, SymInt, Tensor
from ..graph.ratios import sym_int
from ..ops import public
from ..ops.accumulating import index_add, index_copy, scatter_add
from ..ops.activations import relu, sigmoid, tanh
from ..ops.activations import tensor_log_softmax as log_softmax
from ..ops.activations import tensor_softmax as softmax
from ..ops.bitwise import bitwise_and, bitwise_not, bitwise_or, bitwise_xor
from ..ops.casts import clone
from ..ops.creation import (
    arange, as_tensor, empty, empty_like, eye, from_numpy, full, full_like, linspace, ones, ones_like, rand, randn,
    tensor, tril, triu, zeros, zeros_like,
)  # fmt: skip
from ..ops.division import div, floor_divide, fmod, remainder
from ..ops.einsum import einsum
from ..ops.elementwise import (
    add, addcmul, clamp, clamp_max, clamp_min, eq, ge, gt, le, lerp, logical_and, logical_not, logical_or, logical_xor,
    lt, masked_fill, maximum, minimum, mul, ne, pow, sub, where,
)  # fmt: skip
from ..ops.gathering import gather, index_select, scatter, take_along_dim
from ..ops.linalg import addmm, baddbmm, bmm, dot, matmul, mm, outer
from ..ops.reductions import (
    all, amax, amin, any, argmax, argmin, argsort, cumsum, diff, logsumexp, max, mean, min, norm, prod, sort, std,
    std_mean, sum, topk, var, var_mean,
)  # fmt: skip
from ..ops.scans import cumprod
from ..ops.searching import bucketize, searchsorted
from ..ops.shapes import (
    broadcast_tensors, cat, expand, flatten, hstack, meshgrid, movedim, permute, repeat_interleave, reshape, squeeze,
    stack, swapaxes, t, tile, transpose, unflatten, unsqueeze, vstack,
)  # fmt: skip
from ..ops.slicing import chunk, diagonal, flip, narrow, roll, select, split, tensor_split, unbind
from ..ops.spectral import abs, hann_window, stft, view_as_real
from ..ops.unary import (
    acos, acosh, asin, asinh, atan, atan2, atanh, ceil, cos, cosh, erf, exp, exp2, expm1, floor, isfinite, isinf, isnan,
    log, log1p, log2, log10, nan_to_num, neg, reciprocal, round, rsqrt, sign, sin, sinh, sqrt, square, tan, trunc,
)  # fmt: skip
from ..ops.vision import deform_conv2d, roi_align
from . import fx, jit, linalg
from .torch_shims import (
    _assert, channels_last, contiguous_format, device, get_default_dtype, is_tensor, no_grad, preserve_format,
)  # fmt: skip

bool, half, long, float, int = dtypes.bool_, float16, int64, float32, int32
concat = concatenate = cat
clip, moveaxis, broadcast_to = clamp, movedim, expand
subtract, multiply, divide, true_divide = sub, mul, div, div
inference_mode = set_grad_enabled = no_grad
dtype, numel = np.dtype, Tensor.numel

__all__ = [
    "Size", "SymInt", "Tensor", "_assert", "abs", "acos", "acosh", "add", "addcmul", "addmm", "all", "amax", "amin",
    "any", "arange", "argmax", "argmin", "argsort", "as_tensor", "asin", "asinh", "atan", "atan2", "atanh", "baddbmm",
    "bfloat16", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bmm", "bool", "broadcast_tensors",
    "broadcast_to", "bucketize", "cat", "ceil", "channels_last", "chunk", "clamp", "clamp_max", "clamp_min", "clip",
    "clone", "concat", "concatenate", "contiguous_format", "cos", "cosh", "cumprod", "cumsum", "deform_conv2d",
    "device", "diagonal", "diff", "div", "divide", "dot", "dtype", "e", "einsum", "empty", "empty_like", "eq", "erf",
    "exp", "exp2", "expm1", "eye", "finfo", "flatten", "flip", "float", "float16", "float32", "floor", "floor_divide",
    "fmod", "from_numpy", "full", "full_like", "fx", "gather", "ge", "get_default_dtype", "gt", "half", "hann_window",
    "hstack", "iinfo", "index_add", "index_copy", "index_select", "inf", "inference_mode", "int", "int8", "int32",
    "int64", "is_tensor", "isfinite", "isinf", "isnan", "jit", "le", "lerp", "linalg", "linspace", "log", "log1p",
    "log2", "log10", "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "long",
    "lt", "masked_fill", "matmul", "max", "maximum", "mean", "meshgrid", "min", "minimum", "mm", "moveaxis", "movedim",
    "mul", "multiply", "nan", "nan_to_num", "narrow", "ne", "neg", "no_grad", "norm", "numel", "ones", "ones_like",
    "outer", "permute", "pi", "pow", "preserve_format", "prod", "rand", "randn", "reciprocal", "relu", "remainder",
    "repeat_interleave", "reshape", "roi_align", "roll", "round", "rsqrt", "scatter", "scatter_add", "searchsorted",
    "select", "set_grad_enabled", "sigmoid", "sign", "sin", "sinh", "softmax", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "std", "std_mean", "stft", "sub", "subtract", "sum", "swapaxes", "sym_int", "sym_max",
    "sym_min", "t", "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tile", "topk", "transpose", "tril",
    "triu", "true_divide", "trunc", "uint8", "unbind", "unflatten", "unsqueeze", "var", "var_mean", "view_as_real",
    "vstack", "where", "zeros", "zeros_like",
]  # fmt: skip
public.publish(globals(), __all__)
