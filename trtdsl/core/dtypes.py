"""Element types. They are numpy dtypes under torch's names, with torch's promotion rules."""

from typing import Any

import ml_dtypes
import numpy as np

from ..errors import UnsupportedError

DType = np.dtype[Any]

float32: DType = np.dtype(np.float32)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float8: DType = np.dtype(ml_dtypes.float8_e4m3fn)
int64: DType = np.dtype(np.int64)
int32: DType = np.dtype(np.int32)
int8: DType = np.dtype(np.int8)
uint8: DType = np.dtype(np.uint8)
bool_: DType = np.dtype(np.bool_)

_ALL = (float32, float16, bfloat16, float8, int64, int32, int8, uint8, bool_)
_BY_NAME = {dtype.name: dtype for dtype in _ALL} | {
    "fp32": float32, "fp16": float16, "bf16": bfloat16, "float": float32, "int": int64,
}  # fmt: skip


def as_dtype(value: Any) -> DType:
    """The dtype that a name, a Python or numpy type, or a torch dtype stands for."""
    name = getattr(value, "__name__", None) or str(value).removeprefix("torch.")
    if name not in _BY_NAME:
        raise UnsupportedError(f"TensorRT has no dtype {name}; use one of {', '.join(d.name for d in _ALL)}")
    return _BY_NAME[name]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype in (bfloat16, float8)


def category(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats: the order in which torch promotes."""
    return 2 if is_float(dtype) else int(dtype != bool_)


def promote(a: DType, b: DType) -> DType:
    """`torch.promote_types`, with int32 standing in for the int16 that TensorRT lacks."""
    if category(a) != category(b):
        return max(a, b, key=category)
    if a != b and a.itemsize == b.itemsize:
        return float32 if is_float(a) else int32
    return max(a, b, key=lambda dtype: dtype.itemsize)


def largest(dtype: DType) -> float:
    """The largest finite value of a type."""
    return float(ml_dtypes.finfo(dtype).max) if is_float(dtype) else int(np.iinfo(dtype).max)


def overflows_fp16(array: np.ndarray) -> bool:
    """Whether fp16 would make a finite element infinite."""
    magnitudes = np.abs(array)
    return bool(((magnitudes >= 65520) & (magnitudes < np.inf)).any())


def vanishes_in_fp16(array: np.ndarray) -> bool:
    """Whether an array is one number, perhaps broadcast, that is too small for fp16's normal numbers."""
    uniform = array.size == 1 or (array.size and not any(array.strides))
    return bool(uniform and 0 < abs(array.flat[0]) < 2**-14)


def to_numpy(value: Any) -> np.ndarray:
    """A host array from a torch tensor or anything that numpy reads, also through DLPack. It imports no torch."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if not hasattr(value, "untyped_storage"):
        return np.asarray(value)
    import torch

    value = value.detach().cpu()
    if value.dtype in (torch.bfloat16, torch.float8_e4m3fn):
        return value.view(torch.int16 if value.element_size() == 2 else torch.int8).numpy().view(as_dtype(value.dtype))
    return value.numpy()


def to_torch(array: np.ndarray) -> Any:
    """A torch tensor with the array's values. It shares memory where torch allows that."""
    import torch

    array = np.require(array, requirements=["C", "W"])
    if array.dtype in (bfloat16, float8):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
