"""Changing a tensor's type, and choosing the type of a result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from typing_extensions import Unpack

from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import UnsupportedError
from ..graph import Graph, SymInt, Tensor, Value
from .base import as_operand, require_floats

BYTES = (dtypes.uint8, dtypes.int8)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.value.dtype == dtype:
        return x
    if x.is_constant:
        return _constant(x.value, dtype)
    result = _traced(x, dtype)
    # In an fp32 network `x.float()` is `x` itself, so here a write to either has no single meaning.
    return result.view_of(x) if (x.dtype, dtype) == (x.network.dtype, dtypes.float32) else result


def _constant(value: Value, dtype: DType) -> Tensor:
    array = value.array
    spoilt = dtype == dtypes.float16 and array.dtype == dtypes.float32
    spoilt = spoilt and (dtypes.overflows_fp16(array) or dtypes.vanishes_in_fp16(array))
    with np.errstate(all="ignore"):
        result = Value.constant(array if spoilt else array.astype(dtype), dtype)
    result.unloaded = value.unloaded
    return Tensor(result)


def _traced(x: Tensor, dtype: DType) -> Tensor:
    value = x.value
    if value.source and (value.dtype in BYTES or value.source.dtype in (dtype, dtypes.float32)):
        return Tensor(cast(Tensor(value.source), dtype).value)  # skip a conversion that the user never asked for
    if dtype not in value.derived and x.network.widening and (wide := x.network.widening.widened(x)) is not None:
        value.derived[dtype] = cast(wide, dtype).value
    if dtype not in value.derived:
        # TensorRT converts bytes only to and from fp32 and fp16.
        direct = value.dtype not in BYTES or dtype in (dtypes.float32, dtypes.float16)
        source = x if direct else cast(x, dtypes.float32)
        value.derived[dtype] = (_to_bytes(source, dtype) if dtype in BYTES else _layer(source, dtype)).value
    return Tensor(value.derived[dtype])


def _layer(x: Tensor, dtype: DType) -> Tensor:
    return x.network.emit("cast", x.raw, to_trt(dtype))


def _to_bytes(x: Tensor, dtype: DType) -> Tensor:
    """Truncates and wraps, as torch does."""
    low = 0 if dtype == dtypes.uint8 else -128
    return convert((cast(x, dtypes.int32) - low) % 256 + low, dtype)


def convert(x: Tensor, dtype: DType) -> Tensor:
    """A cast of our own. It is emitted on first use, and casting back returns the original."""
    value = x.value
    if not x.is_constant and dtype in BYTES and value.dtype != dtype:
        # TensorRT has bytes only as inputs and outputs, so in between they are their source, which holds byte values.
        return Tensor(value.converted(dtype, lambda: _layer(cast(Tensor(value), dtypes.float16), dtype).raw))
    if x.is_constant or value.dtype == dtype or value.source:
        return cast(x, dtype)
    return Tensor(value.converted(dtype, lambda: _converted(Tensor(value), dtype)))


def _converted(x: Tensor, dtype: DType) -> Any:
    raw = cast(x, dtype).raw
    if x.network.widening:
        x.network.widening.note_conversion(raw, x.raw)
    return raw


def raw_as(network: Graph, x: Tensor, dtype: DType) -> Any:
    """The ITensor for a traced or constant tensor, in a type."""
    return (network.constant(x, dtype) if x.is_constant else cast(x, dtype)).raw


def exactly(network: Graph | None, x: Tensor, dtype: DType | None = None) -> Tensor:
    """A tensor in a type, by default its own. A constant joins the network, if any, without taking its precision."""
    x = cast(x, dtype or x.dtype)
    return network.constant(x) if network and x.is_constant else x


def moving(x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies an operation that only moves elements. TensorRT can't move bytes, so they travel as fp16."""
    return convert(move(cast(x, dtypes.float16)), x.dtype) if x.dtype in BYTES else move(x)


def to_narrow(x: Tensor, dtype: DType) -> Tensor:
    """`x.half()`. It copies in an fp32 network, so where it changes nothing, a write has no single meaning."""
    return x.view_of(x) if not x.is_constant and x.dtype == x.network.dtype == dtype else cast(x, dtype)


def to_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else cast(x, dtypes.float32)


def to_compute(x: Tensor, name: str) -> Tensor:
    """The input of a weighted layer, in the network's precision, as `torch.autocast` would pass it."""
    require_floats(name, x)
    return cast(x, x.network.dtype)


def narrowed(array: np.ndarray, dtype: DType) -> np.ndarray:
    """Weights in the network's precision. Those that don't fit are an error, not an infinity."""
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype, copy=False)
    except FloatingPointError:
        raise UnsupportedError(
            f"weights of up to {np.abs(array).max():.3g} overflow {dtype.name}; "
            "use bf16, or keep this module in fp32 with module_precision"
        ) from None


def result_type(operands: Sequence[Any]) -> DType:
    """torch's rule: tensors outrank 0-d tensors, which outrank numbers, unless those are of a higher category."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    # A float32 constant is a weight, and weights take the network's precision.
    own = next((x.dtype for x in tensors if not x.is_constant and x.dtype == x.network.dtype), dtypes.float32)
    ranks: list[list[DType]] = [[], [], []]
    for x in operands:
        if isinstance(x, Tensor):
            ranks[x.ndim == 0].append(own if x.is_constant and x.dtype == dtypes.float32 else x.dtype)
        else:
            ranks[2].append(dtypes.int64 if isinstance(x, SymInt) else as_operand(x).dtype)
    return max((functools.reduce(dtypes.promote, rank) for rank in ranks if rank), key=dtypes.category)


class Placement(TypedDict, total=False):
    device: Any
    non_blocking: bool
    memory_format: Any


def to(input: Tensor, *args: Any, dtype: Any = None, copy: bool = False, **placement: Unpack[Placement]) -> Tensor:
    """The tensor in a given type, or in another tensor's. A device or memory format changes nothing."""
    if unknown := set(placement) - Placement.__optional_keys__:
        raise UnsupportedError(f"to() doesn't support {', '.join(unknown)}")
    for arg in args:
        if isinstance(arg, Tensor):
            dtype = arg.dtype
        elif not isinstance(arg, bool | int) and not str(arg).startswith(("cuda", "cpu")):
            dtype = arg
    result = input if dtype is None else cast(input, dtypes.as_dtype(dtype))
    if not input.is_constant and input.dtype == dtypes.float32 != result.dtype == input.network.dtype:
        result = result.view_of(input)  # as in `cast`, for `.to(x.dtype)`
    return clone(result) if copy else result


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the type of `other`."""
    return to(input, other)


def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy that shares no writes with the original. It emits no layer."""
    return Tensor(input.value)


def detach(input: Tensor) -> Tensor:
    """A view of the whole tensor, since there are no gradients."""
    return input.view_of(input, lambda whole: whole, lambda _, part: part)


def contiguous(input: Tensor, memory_format: Any = None) -> Tensor:
    """The same values, with no layer. A write to the result or to the original makes the other unusable."""
    return input.view_of(input)
