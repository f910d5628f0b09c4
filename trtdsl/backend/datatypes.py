"""Our element types and arrays as TensorRT's."""

import ctypes
from typing import Any

import numpy as np

from ..core.dtypes import DType, bfloat16, bool_, float8, float16, float32, int8, int32, int64, uint8
from ..errors import UnsupportedError
from . import trt

_TRT_NAMES = {
    float32: "FLOAT", float16: "HALF", bfloat16: "BF16", float8: "FP8",
    int64: "INT64", int32: "INT32", int8: "INT8", uint8: "UINT8", bool_: "BOOL",
}  # fmt: skip
_FROM_TRT = {name: dtype for dtype, name in _TRT_NAMES.items()}


def to_trt(dtype: DType) -> Any:
    return getattr(trt.DataType, _TRT_NAMES[dtype])


def from_trt(dtype: Any) -> DType:
    if dtype.name not in _FROM_TRT:
        raise UnsupportedError(f"trtdsl can't hold tensors of TensorRT's type {dtype.name}")
    return _FROM_TRT[dtype.name]


def as_weights(array: np.ndarray) -> Any:
    """Weights that point into a contiguous array, which the caller keeps alive. This is the only route for bf16."""
    dtype = to_trt(array.dtype)
    return trt.Weights(dtype, array.ctypes.data, array.size) if array.size else trt.Weights(dtype)


def repaired(value: Any) -> Any:
    """A layer's attribute. Under NumPy 2, the bindings of 10.3 to 10.15 give its weights a stride of 0."""
    if isinstance(value, np.ndarray) and value.strides == (0,):
        return np.lib.stride_tricks.as_strided(value, strides=(value.itemsize,))
    return value


class _PluginField(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("data", ctypes.c_void_p), ("type", ctypes.c_int), ("size", ctypes.c_int)]


def field_bytes(field: Any) -> bytes:
    """The content of a plugin field of the type UNKNOWN."""
    if trt.PluginField("probe", b"ab", trt.PluginFieldType.UNKNOWN).data.tobytes() == b"ab":
        return bytes(field.data.tobytes())
    # Those same bindings give a copy that repeats the first byte. Their objects begin with a pointer to the C++ one.
    raw = ctypes.POINTER(_PluginField).from_address(id(field) + object.__basicsize__).contents
    return ctypes.string_at(raw.data, raw.size)
