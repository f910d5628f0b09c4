"""Reductions, running sums, differences and sorting."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from .. import backend
from ..backend import trt
from ..core import dtypes
from ..core.expr import sym_max
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import SymInt, Tensor
from . import unary
from .base import as_size, axes_of, axis_of, constant, differ, in_network, mask_of, needs_network, refuses, same
from .casts import cast, to_float
from .creation import arange, full
from .elementwise import maximum, minimum, ne, sub, where
from .loops import scan
from .shapes import along, cat, flatten, movedim, on_axis, reshape, unsqueeze

Dims = int | Sequence[int] | None
_NUMPY: dict[str, Any] = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}
_IDENTITIES = {"SUM": 0, "PROD": 1, "AVG": math.nan}
TOPK_LIMIT = 3840


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _axes(x: Tensor, dim: Dims) -> list[int]:
    return axes_of(x, None if isinstance(dim, Sequence) and not dim else dim)


def _has_empty(x: Tensor, axes: Sequence[int]) -> bool:
    return 0 in (x.value.dims[axis] for axis in axes)


def _reduce(op: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = _axes(x, dim)
    if not axes:
        return Tensor(x.value)
    if _has_empty(x, axes):
        if op not in _IDENTITIES:
            raise ShapeError(f"an empty axis has no {op.lower()}imum, but got a tensor of shape {x.shape}")
        sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
        return full(sizes, _IDENTITIES[op], dtype=x.dtype)
    if x.is_constant:
        wide = x.value.array.astype(np.float64) if x.is_floating_point() else x.value.array
        with np.errstate(all="ignore"):
            return constant(np.asarray(_NUMPY[op](wide, tuple(axes), keepdims=keepdim)).astype(x.dtype), x)
    # Sums of 16-bit floats are kept in fp32, as torch keeps them.
    widen = op in ("SUM", "PROD", "AVG") and x.is_floating_point()
    work = cast(x, dtypes.float32 if widen else dtypes.int32 if x.dtype.itemsize == 1 else x.dtype)
    return cast(x.network.emit("reduce", work.raw, getattr(trt.ReduceOperation, op), mask_of(axes), keepdim), x.dtype)


def summable(x: Tensor, dtype: Any) -> Tensor:
    """`x` in the type of its sum or product: `dtype` if there is one, and else int64 for all but floats."""
    return cast(x, dtypes.as_dtype(dtype or (x.dtype if x.is_floating_point() else dtypes.int64)))


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over every axis. Integers and bools give int64."""
    return _reduce("SUM", summable(input, dtype), dim, keepdim)


def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product over `dim`, or over every axis."""
    return _reduce("PROD", summable(input, dtype), dim, keepdim)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of floats over `dim`, or over every axis."""
    x = summable(input, dtype)
    if not x.is_floating_point():
        raise UnsupportedError(f"mean takes floats, but got {input.dtype.name}; call .float() first")
    return _reduce("AVG", x, dim, keepdim)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value over `dim`, or over every axis."""
    return _reduce("MAX", input, dim, keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`, or over every axis."""
    return _reduce("MIN", input, dim, keepdim)


def _truth(op: str, when_empty: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    x, axes = cast(input, dtypes.bool_), axes_of(input, dim)  # here, unlike in a sum, `dim=()` is no axis
    return _reduce(when_empty if _has_empty(x, axes) else op, x, axes, keepdim) if axes else Tensor(x.value)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element is other than 0, over `dim` or over every axis."""
    return _truth("MAX", "SUM", input, dim, keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is other than 0, over `dim` or over every axis."""
    return _truth("MIN", "PROD", input, dim, keepdim)


def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The variance over `dim`, or over every axis. It divides by the count less `correction`, by default 1."""
    return cast(_variance(input, dim, unbiased, keepdim, correction), input.dtype)


def std(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The standard deviation over `dim`, or over every axis: the square root of `var`."""
    return cast(unary.sqrt(_variance(input, dim, unbiased, keepdim, correction)), input.dtype)


def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """The results of `var` and `mean`."""
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """The results of `std` and `mean`."""
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def _variance(input: Tensor, dim: Any, unbiased: bool, keepdim: bool, correction: float | None) -> Tensor:
    if isinstance(dim, bool):  # torch's `var(x, False)`
        dim, unbiased = None, dim
    x = cast(input, dtypes.float32) if input.is_floating_point() else input
    count = math.prod(x.shape[axis] for axis in _axes(x, dim))
    squares = sum(unary.square(x - mean(x, dim, True)), dim, keepdim)
    return squares / sym_max(count - (int(unbiased) if correction is None else correction), 0)


def norm(input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The `p`-norm of the elements over `dim`, or over every axis. `p="nuc"` is refused."""
    if isinstance(p, str) and p != "fro":
        raise UnsupportedError(f"norm doesn't support p={p!r}")
    x = unary.abs(cast(input, dtypes.float32))
    if p in ("fro", 2, None):
        result = unary.sqrt(sum(x * x, dim, keepdim))
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(x, dim, keepdim)
    else:
        result = sum(x**p, dim, keepdim) ** (1 / p) if p else sum(x != 0, dim, keepdim)
    return cast(result, dtypes.as_dtype(dtype or to_float(input).dtype))


def vector_norm(x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The `ord`-norm of the elements over `dim`, or over every axis."""
    return norm(x, ord, dim, keepdim, dtype=dtype)


def linalg_norm(
    input: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A vector norm along one axis, or a matrix norm over two. Those that need singular values are refused."""
    axes = axes_of(input, dim)
    if ord in (None, "fro") or len(axes) == 1:
        return norm(input, ord, dim, keepdim, dtype=dtype)
    if len(axes) != 2:
        raise ShapeError(f"linalg.norm with ord={ord!r} takes one axis or two, but got {axes} of {input.shape}")
    if ord not in (1, -1, math.inf, -math.inf):
        raise UnsupportedError(f"linalg.norm doesn't support ord={ord!r} on matrices; use 'fro', 1, -1, inf or -inf")
    sums = norm(input, 1, axes[math.isinf(ord)], True, dtype=dtype)
    return (sum if ord > 0 and _has_empty(sums, axes) else amax if ord > 0 else amin)(sums, axes, keepdim)


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    x = to_float(input)
    top = (sum if _has_empty(x, _axes(x, dim)) else amax)(x, dim, True)
    top = where(unary.isinf(top), 0.0, top)
    total = unary.log(sum(unary.exp(cast(x - top, dtypes.float32)), dim, True)) + top
    return cast(total if keepdim else sum(total, dim), x.dtype)


def _first(op: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    """The index of the first extreme. TopK would be shorter, but doesn't promise the first of equal values."""
    if dim is None:
        index = _first(op, flatten(x), 0, False)
        return reshape(index, [1] * x.ndim) if keepdim else index
    axis = axis_of(x, dim)
    if not x.ndim:
        return constant(np.int64(0))
    places = on_axis(arange(x.shape[axis], dtype=dtypes.int32), x, axis)
    found = x == _reduce(op, x, axis, True)
    found = found | unary.isnan(x) if x.is_floating_point() else found
    return cast(amin(where(found, places, 2**31 - 1), axis, keepdim), dtypes.int64)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return _first("MAX", input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return _first("MIN", input, dim, keepdim)


@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest value; with a `dim`, the values and their indices; with a tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    return amax(input) if dim is None else ValuesAndIndices(amax(input, dim, keepdim), argmax(input, dim, keepdim))


@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest value; with a `dim`, the values and their indices; with a tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    return amin(input) if dim is None else ValuesAndIndices(amin(input, dim, keepdim), argmin(input, dim, keepdim))


@needs_network
def topk(input: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest values along `dim`, and their indices. Always sorted, and at most 3840."""
    axis, network, k = axis_of(input, dim), input.network, as_size(k)
    size = input.shape[axis] if input.ndim else 1
    if isinstance(k, int) and (k < 0 or (differ(k, size) and k > size)):
        raise ShapeError(f"topk can't take {k} from dim {dim} of a tensor of shape {input.shape}")
    if not input.ndim or same(k, 0) or 0 in input.value.dims:  # there is nothing to order
        values = along(input, axis, 0, k) if input.ndim else Tensor(input.value)
        return ValuesAndIndices(values, in_network(network, full(values.shape, 0)))
    if isinstance(k, int) and k > TOPK_LIMIT:
        raise UnsupportedError(f"TensorRT sorts at most {TOPK_LIMIT} elements, but {k} are needed")
    x = cast(input, dtypes.int32) if input.dtype.itemsize == 1 else input
    rows = movedim(x, axis, -1)  # TensorRT wants at least 2 axes, and this one among the last 4
    rows = rows if x.ndim > 1 else unsqueeze(rows, 0)
    op = trt.TopKOperation.MAX if largest else trt.TopKOperation.MIN
    dynamic = {1: k.tensor().raw} if isinstance(k, SymInt) else {}
    layer = network.add("topk", rows.raw, op, 1 if dynamic else k, 1 << (rows.ndim - 1), inputs=dynamic)
    parts = [network.wrap(layer.get_output(index)) for index in range(2)]
    values, indices = (movedim(part, -1, axis) if x.ndim > 1 else flatten(part) for part in parts)
    return ValuesAndIndices(cast(values, input.dtype), cast(indices, dtypes.int64))


@refuses("stable")
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """The values in order along `dim`, and their indices. At most 3840, and equal ones come in any order."""
    return topk(input, input.shape[axis_of(input, dim)] if input.ndim else 1, dim, descending)


@refuses("stable")
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort `dim`. At most 3840, and those of equal values come in any order."""
    return sort(input, dim, descending).indices


def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running sum along `dim`."""
    x, axis = summable(input, dtype), axis_of(input, dim)
    if not x.ndim:
        return Tensor(x.value)
    work = cast(x, dtypes.float32) if x.is_floating_point() else x
    if x.is_constant:
        return cast(constant(np.cumsum(work.value.array, axis), x), x.dtype)
    network = x.network
    if backend.has_layer("cumulative"):
        index = network.constant(np.array(axis, np.int32)).raw
        return cast(network.emit("cumulative", work.raw, index, trt.CumulativeOperation.SUM, False, False), x.dtype)
    rows = movedim(work, axis, 0)
    totals, _ = scan(lambda row, total: [total + row], rows, [rows.new_zeros(rows.shape[1:])])
    return cast(movedim(totals, 0, axis), x.dtype)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours along `dim`, taken `n` times."""
    if n < 0 or not input.ndim:
        raise ArgumentError(f"diff takes n of 0 or more and at least one axis, but got {n} and {input.shape}")
    axis = axis_of(input, dim)
    x = cat([part for part in (prepend, input, append) if part is not None], axis) if n else Tensor(input.value)
    for _ in range(n):
        count = sym_max(x.shape[axis] - 1, 0)
        x = (ne if x.dtype == dtypes.bool_ else sub)(along(x, axis, 1, count), along(x, axis, 0, count))
    return x
