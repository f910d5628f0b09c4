"""New tensors. With static sizes they are constants; with dynamic ones, the network makes them."""

import math
from typing import Any, TypedDict

import numpy as np
from typing_extensions import Unpack

from ..backend import trt
from ..core import dtypes
from ..core.expr import sym_max
from ..core.signature import leaves, show
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import SymInt, Tensor
from ..graph.ratios import Ratio, sym_int
from ..graph.sizes import Int, Sizes
from .base import as_operand, as_size, is_number, network_of, size_list
from .casts import cast, to_float
from .elementwise import where
from .shapes import expand, stack, unsqueeze


class Ignored(TypedDict, total=False):
    """torch's arguments that have no bearing on a network."""

    device: Any
    requires_grad: bool
    layout: Any
    pin_memory: bool
    memory_format: Any


def _typed(x: Tensor, dtype: Any, options: Ignored) -> Tensor:
    if unknown := set(options) - Ignored.__optional_keys__:
        raise UnsupportedError(f"the argument {', '.join(sorted(unknown))} is not supported")
    return x if dtype is None else cast(x, dtypes.as_dtype(dtype))


def tensor(data: Any, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of numbers, an array or dynamic sizes. float64 becomes float32."""
    if isinstance(data, list | tuple) and network_of(*leaves(data)):
        return _typed(stack([tensor(item) for item in data]), dtype, options)
    result = Tensor(_typed(as_operand(data), dtype, options).value)
    result.value.given |= not isinstance(data, Tensor)
    return result


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` itself if it is a tensor of that type, and otherwise a new tensor. An array is always copied."""
    return _typed(data, dtype, {}) if isinstance(data, Tensor) else tensor(data, dtype)


def from_numpy(array: np.ndarray) -> Tensor:
    """A constant with an array's values. Unlike torch, it copies them, and float64 becomes float32."""
    return tensor(array)


def full(size: Sizes, fill_value: Any, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of shape `size`, filled with `fill_value`."""
    sizes = size_list([size])
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError(f"{show(sizes)} is no valid shape")
    result = Tensor(expand(_typed(as_operand(fill_value), dtype, options), sizes).value)
    return result if dtype is None else _typed(result, dtype, {})


def zeros(*sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of zeros."""
    return full(size_list(sizes) if size is None else size, 0.0, dtype=dtype, **options)


def ones(*sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of ones."""
    return full(size_list(sizes) if size is None else size, 1.0, dtype=dtype, **options)


def empty(*sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of zeros, where torch leaves it uninitialised."""
    return zeros(*sizes, size=size, dtype=dtype, **options)


def randn(*sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A stand-in for a parameter's initial value. It draws no numbers, so a network that uses it can't be built."""
    result = zeros(*sizes, size=size, dtype=dtype, **options)
    if not result.is_constant:
        raise UnsupportedError("a network draws no random numbers; pass the noise as an input")
    result.value.unloaded = frozenset([result.value])
    return result


def rand(*sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A stand-in for a parameter's initial value. It draws no numbers, so a network that uses it can't be built."""
    return randn(*sizes, size=size, dtype=dtype, **options)


def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """`fill_value` in the shape and, by default, the type of `input`."""
    return full(input.shape, fill_value, dtype=dtype or input.dtype, **options)


def zeros_like(input: Tensor, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """Zeros in the shape and, by default, the type of `input`."""
    return full_like(input, 0, dtype=dtype, **options)


def ones_like(input: Tensor, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """Ones in the shape and, by default, the type of `input`."""
    return full_like(input, 1, dtype=dtype, **options)


def empty_like(input: Tensor, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """`zeros_like`, where torch leaves the result uninitialised."""
    return zeros_like(input, dtype=dtype, **options)


def new_full(input: Tensor, size: Sizes, fill_value: Any, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor filled with `fill_value`, by default of this tensor's type."""
    return full(size, fill_value, dtype=dtype or input.dtype, **options)


def new_zeros(
    input: Tensor, *sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]
) -> Tensor:
    """A tensor of zeros, by default of this tensor's type."""
    return zeros(*sizes, size=size, dtype=dtype or input.dtype, **options)


def new_ones(
    input: Tensor, *sizes: Sizes, size: Sizes | None = None, dtype: Any = None, **options: Unpack[Ignored]
) -> Tensor:
    """A tensor of ones, by default of this tensor's type."""
    return ones(*sizes, size=size, dtype=dtype or input.dtype, **options)


def new_tensor(input: Tensor, data: Any, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A tensor of `data`, by default of this tensor's type."""
    return tensor(data, dtype or input.dtype, **options)


def _is_integer(dtype: Any) -> bool:
    return dtype is not None and not dtypes.is_float(dtypes.as_dtype(dtype))


def _check_ends(name: str, *values: Any) -> None:
    for value in values:
        if not isinstance(value, SymInt | Tensor) and not (is_number(value) and math.isfinite(value)):
            raise ArgumentError(f"{name} takes finite numbers, but got {value!r}")


def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """The numbers from `start` up to but not including `end`, `step` apart. Each may be a dynamic size."""
    start, end = (0, start) if end is None else (start, end)
    start, end, step = (
        v.item() if isinstance(v, Tensor) and not isinstance(v, Ratio) else v for v in (start, end, step)
    )
    if is_number(step) and step == 0:
        raise ArgumentError("arange's step can't be 0")
    _check_ends("arange", start, end, step)
    whole = all(isinstance(v, int | np.integer | SymInt) for v in (start, end, step))
    count = sym_max(-((start - end) // step) if whole else math.ceil((end - start) / step), 0)
    if _is_integer(dtype):  # torch counts with the fractions, and then drops them
        start, step, whole = sym_int(start), sym_int(step), True
    network = network_of(start, end, step)
    if network is None:
        values = start + step * np.arange(count, dtype=np.int64 if whole else np.float64)
        return _typed(as_operand(values), dtype, options)
    zero, one = network.constant(np.array(0, np.int64)), network.sizes([1])
    inputs = {0: network.sizes([count]), 1: zero.raw, 2: one}
    result = network.emit("fill", (1,), trt.FillOperation.LINSPACE, trt.int64, inputs=inputs)
    result = result if type(step) is int and step == 1 else result * step
    result = result if type(start) is int and start == 0 else result + start
    return _typed(result if whole else to_float(result), dtype, options)


def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    start, end = (v if network_of(v) or is_number(v) else as_operand(v).item() for v in (start, end))
    steps = as_size(steps)
    _check_ends("linspace", start, end)
    if isinstance(steps, int) and steps < 0:
        raise ArgumentError(f"linspace's steps can't be negative, but got {steps}")
    if whole := _is_integer(dtype):  # torch drops the fractions of the ends first
        start, end = (cast(v, dtypes.int64) if isinstance(v, Tensor) else sym_int(v) for v in (start, end))
    gaps = sym_max(steps - 1, 1)
    if network_of(start, end, steps) is None:
        index, step = np.arange(steps), (float(end) - float(start)) / gaps
        # From the nearer end, as torch does, which decides the side on which a whole number falls.
        values = np.where(index < max(steps // 2, 1), start + step * index, end - step * (gaps - index))
        return _typed(as_operand(values.astype(np.int64) if whole else values), dtype, options)
    if whole:
        return _typed((arange(steps) * (end - start) + start * gaps).div(gaps, rounding_mode="trunc"), dtype, options)
    return _typed(arange(steps) / gaps * (end - start) + start, dtype, options)


def eye(n: Int, m: Int | None = None, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal and zeros elsewhere."""
    if any(isinstance(size, int) and size < 0 for size in map(as_size, (n, n if m is None else m))):
        raise ShapeError(f"eye takes sizes of 0 or more, but got {n} and {m}")
    return _typed(unsqueeze(arange(n), 1) == arange(n if m is None else m), dtype or dtypes.float32, options)


def _offsets(x: Tensor) -> Tensor:
    """Column minus row, over the last two axes."""
    if x.ndim < 2:
        raise ShapeError(f"triu and tril take at least 2 axes, but got a tensor of shape {x.shape}")
    return arange(x.shape[-1]) - unsqueeze(arange(x.shape[-2]), 1)


def triu(input: Tensor, diagonal: Int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal. 0 is the main one, and 1 the one above it."""
    return where(_offsets(input) > diagonal - 1, input, False)


def tril(input: Tensor, diagonal: Int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal. 0 is the main one, and 1 the one above it."""
    return where(_offsets(input) < diagonal + 1, input, False)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis that is 1 at each index and 0 elsewhere. Only a constant can do without `num_classes`."""
    if num_classes == -1:
        if not tensor.is_constant:
            raise UnsupportedError("one_hot needs num_classes, since a shape can't depend on a tensor's values")
        num_classes = int(tensor.numpy().max()) + 1
    return cast(unsqueeze(tensor, -1) == arange(num_classes), dtypes.int64)
