"""The caller's arrays: where their bytes are, which stream they belong to, and results of the same kind."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import cuda
from ..core import dtypes
from ..core.dtypes import DType
from ..core.signature import Input, Output, check_dtype, host_array, show
from ..cuda import memory
from ..cuda.array import DLPACK_CUDA, DLPACK_MANAGED, DeviceArray
from ..errors import ArgumentError

LEGACY_STREAM = 1


class Address(NamedTuple):
    pointer: int
    is_bindable: bool = False  # whether our kernels can use it, and not only our copies


class Source(NamedTuple):
    """A contiguous array of the right type."""

    library: str  # "host", "torch", "cupy", "pycuda" or "other"
    shape: tuple[int, ...]
    pointer: int
    size: int  # in bytes
    stream: int | None  # on which its contents are ready
    owner: Any
    is_bindable: bool = False

    @property
    def address(self) -> Address:
        return Address(self.pointer, self.is_bindable)

    def overlaps(self, other: "Source") -> bool:
        return max(self.pointer, other.pointer) < min(self.pointer + self.size, other.pointer + other.size)


def source(spec: Input, value: Any, device: cuda.Device) -> Source:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _from_torch(spec, value, device, torch) if value.is_cuda else _from_host(spec, value)
    interface = None if isinstance(value, np.ndarray) else getattr(value, "__cuda_array_interface__", None)
    if interface:
        return _from_interface(spec, value, interface, device)
    if not isinstance(value, np.ndarray) and _dlpack_device(value) in (DLPACK_CUDA, DLPACK_MANAGED):
        return _from_dlpack(spec, value, device)
    return _from_host(spec, value)


def _dlpack_device(value: Any) -> int | None:
    return int(value.__dlpack_device__()[0]) if hasattr(value, "__dlpack_device__") else None


def _from_dlpack(spec: Input, value: Any, device: cuda.Device) -> Source:
    from cuda.core.utils import StridedMemoryView

    with device:
        view = StridedMemoryView.from_dlpack(value, LEGACY_STREAM)  # its library makes that stream wait for its work
    strides = view.strides and [stride * view.dtype.itemsize for stride in view.strides]
    found = _from_interface(spec, view, {"shape": view.shape, "strides": strides, "data": (view.ptr,)}, device)
    return found._replace(library="host") if hasattr(value, "__array__") else found  # as for all that numpy reads


def _from_host(spec: Input, value: Any) -> Source:
    array = np.require(host_array(spec, value), requirements=["C"])
    return Source("host", array.shape, array.ctypes.data, array.nbytes, None, array)


def _check_device(spec: Input, index: int, device: cuda.Device) -> None:
    if index != device.index:
        raise ArgumentError(
            f"input {spec.name!r} is on GPU {index}, but the engine is on {device.index}; use engine.to({index})"
        )


def _from_torch(spec: Input, value: Any, device: cuda.Device, torch: Any) -> Source:
    _check_device(spec, value.get_device(), device)
    wanted = _torch_type(spec.dtype)
    if value.dtype != wanted:
        check_dtype(
            spec, dtypes.float32 if value.is_floating_point() else np.dtype(str(value.dtype).removeprefix("torch."))
        )
        converted = value.to(wanted)
        if wanted.itemsize < value.element_size() and not value.is_floating_point() and not (converted == value).all():
            raise ArgumentError(f"input {spec.name!r} holds values that don't fit its type, {spec.dtype.name}")
        value = converted
    value = value.contiguous()
    stream = torch.cuda.current_stream(device.index).cuda_stream
    return Source("torch", value.shape, value.data_ptr(), value.nbytes, stream, value, is_bindable=True)


@functools.cache
def _torch_type(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _from_interface(spec: Input, value: Any, interface: dict[str, Any], device: cuda.Device) -> Source:
    cu = cuda.driver()
    library = next(
        (n for cls in type(value).__mro__ if (n := cls.__module__.partition(".")[0]) in ("cupy", "pycuda")), "other"
    )
    shape, pointer = tuple(interface["shape"]), int(interface["data"][0])
    dtype = value.dtype if isinstance(getattr(value, "dtype", None), np.dtype) else np.dtype(interface["typestr"])
    stream = int(interface.get("stream") or LEGACY_STREAM)
    if math.prod(shape):
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        _check_device(spec, int(cuda.check(cu.cuPointerGetAttribute(ordinal, pointer))), device)
    if int(cuda.check(cu.cuCtxGetCurrent())) not in (0, int(device.context)):
        # pycuda.autoinit makes a context of its own, whose streams have no order with ours.
        cuda.check(cu.cuCtxSynchronize())
        stream = LEGACY_STREAM
    packed = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    strides = interface.get("strides") or packed
    if not math.prod(shape) or (
        dtype == spec.dtype and all(a == b or n == 1 for a, b, n in zip(strides, packed, shape))
    ):
        size = math.prod(shape) * dtype.itemsize
        return Source(library, shape, pointer, size, stream, value, size > 0 and _is_ours(pointer, device))
    if library == "cupy" and dtypes.is_float(dtype) and dtypes.is_float(spec.dtype):
        return source(spec, value.astype(spec.dtype, order="C"), device)
    # The interface offers no way to repack an array, so numpy does it on the host.
    reaches = [stride * (size - 1) for stride, size in zip(strides, shape)]
    low = sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    with device:
        cuda.check(cu.cuMemcpyAsync(span.ctypes.data, pointer + low, span.size, stream))
        cuda.check(cu.cuStreamSynchronize(stream))
    return _from_host(spec, np.ndarray(shape, dtype, span, -low, strides))._replace(library=library, stream=stream)


def _is_ours(pointer: int, device: cuda.Device) -> bool:
    """Whether it is device memory of the primary context, or of a pool, which belongs to no context."""
    cu = cuda.driver()
    names = cu.CUpointer_attribute
    kind = cuda.check(cu.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer))
    failure, context = cu.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_CONTEXT, pointer)
    is_on_device = int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)
    return is_on_device and not failure and int(context) in (0, int(device.context))


def destinations(
    specs: Sequence[Output], shapes: Sequence[tuple[int, ...]], out: Mapping[str, Any], device: cuda.Device
) -> dict[str, Source]:
    """The caller's arrays for some outputs, by name."""
    found = {
        spec.name: _destination(Input(spec.name, shape, spec.dtype), out[spec.name], device)
        for spec, shape in zip(specs, shapes)
        if spec.name in out
    }
    for (name, array), (other, second) in itertools.combinations(found.items(), 2):
        if array.overlaps(second):
            raise ArgumentError(f"the arrays for the outputs {name!r} and {other!r} overlap")
    return found


def _writable_address(value: Any) -> int | None:
    if hasattr(value, "untyped_storage"):  # a torch tensor
        return int(value.data_ptr())
    interface = getattr(value, "__cuda_array_interface__", None) or getattr(value, "__array_interface__", {})
    pointer, is_read_only = interface.get("data") or (None, True)
    return None if is_read_only else pointer


def _destination(spec: Input, value: Any, device: cuda.Device) -> Source:
    """An array fits if it could be an input of that type and shape as it is, with no copy."""
    address = _writable_address(value)
    with contextlib.suppress(ArgumentError):
        found = None if address is None else source(spec, value, device)
        if found and tuple(found.shape) == spec.shape and (found.pointer == address or not found.size):
            return found
    got = f"{value.dtype} {show(value.shape)}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise ArgumentError(
        f"out= needs a contiguous, writable array of {spec.dtype.name} {show(spec.shape)} for {spec.name!r}, "
        f"on the host or on GPU {device.index}, but got {got}"
    )


def result(library: str, shape: Sequence[int], dtype: DType, device: cuda.Device) -> tuple[Any, Address]:
    """A new array of the caller's library, and its address."""
    library = memory.array_library() if library == "other" else library
    if library == "host":
        array: Any = np.empty(shape, dtype)
        return array, Address(array.ctypes.data)
    if library == "driver":
        array = DeviceArray(shape, dtype, device)
        return array, Address(array.pointer, True)
    if library == "torch":
        array = sys.modules["torch"].empty(shape, dtype=_torch_type(dtype), device=device.index)
        return array, Address(array.data_ptr(), True)
    if library == "cupy":
        import cupy

        with cupy.cuda.Device(device.index):
            array = cupy.empty(shape, dtype)
        return array, Address(array.data.ptr, True)
    from pycuda import driver, gpuarray

    with contextlib.nullcontext() if driver.Context.get_current() else memory.pycuda_context(device):
        array = gpuarray.empty(tuple(shape), dtype)
    return array, Address(int(array.gpudata or 0))  # it may belong to a context of PyCUDA's own
