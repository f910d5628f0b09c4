"""Device memory from the driver, torch or PyCUDA, page-locked host memory, and views of device pointers."""

import contextlib
import ctypes
import functools
import importlib.util
import math
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import cuda
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import DeviceError


def torch_has_cuda() -> bool:
    return importlib.util.find_spec("torch") is not None and importlib.import_module("torch").cuda.is_available()


def provider() -> str:
    """Where blocks come from. A program that uses torch shares its pool, which may hold most of the GPU's memory."""
    chosen = os.environ.get("TRTDSL_MEMORY")
    if not chosen:
        return "torch" if "torch" in sys.modules and torch_has_cuda() else "driver"
    if chosen not in ("driver", "torch", "pycuda"):
        raise DeviceError(f"TRTDSL_MEMORY is {chosen!r}; it must be 'driver', 'torch' or 'pycuda'")
    if chosen != "driver" and not (torch_has_cuda() if chosen == "torch" else importlib.util.find_spec(chosen)):
        raise DeviceError(f"TRTDSL_MEMORY is {chosen!r}, but there is no {chosen} for CUDA here; unset the variable")
    return chosen


def array_library() -> str:
    """Whose arrays are given for device inputs of a library that we don't know."""
    if (library := provider()) != "driver" or os.environ.get("TRTDSL_MEMORY"):
        return library
    return "pycuda" if importlib.util.find_spec("pycuda") else "torch" if torch_has_cuda() else "driver"


def _no_room(device: cuda.Device, size: int) -> DeviceError:
    # RTX asks for terabytes to run a conditional in a profile with a range, whatever the batch.
    other = ", or if the network has a conditional, build it with profiles of exact sizes" * (size > 2**40)
    return DeviceError(f"{device} has no room for {size / 2**20:.0f} MiB; lower the batch size{other}")


class Block:
    """Device memory, aligned as TensorRT needs it. It is freed with its last reference."""

    def __init__(self, device: cuda.Device, size: int, source: str | None = None) -> None:
        take = {"driver": self._from_driver, "torch": self._from_torch, "pycuda": self._from_pycuda}
        # TensorRT wants an address even for an empty tensor.
        self.pointer = take[source or provider()](device, max(size, 1))

    def _from_driver(self, device: cuda.Device, size: int) -> int:
        cu = cuda.driver()
        with device:
            result = cu.cuMemAlloc(size)
        if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise _no_room(device, size)
        pointer = int(cuda.check(result))
        weakref.finalize(self, _free, device, pointer).atexit = False
        return pointer

    def _from_torch(self, device: cuda.Device, size: int) -> int:
        import torch

        try:
            self._owner = torch.empty(size, dtype=torch.uint8, device=f"cuda:{device.index}")
        except torch.OutOfMemoryError:
            raise _no_room(device, size) from None
        torch.cuda.current_stream(device.index).synchronize()  # torch may still be using what it just recycled
        return int(self._owner.data_ptr())

    def _from_pycuda(self, device: cuda.Device, size: int) -> int:
        with pycuda_context(device) as driver:
            try:
                allocation = driver.mem_alloc(size)
            except driver.MemoryError:
                raise _no_room(device, size) from None
        weakref.finalize(self, _free_pycuda, device, allocation).atexit = False
        return int(allocation)


def _free(device: cuda.Device, pointer: int) -> None:
    with device:
        cuda.driver().cuMemFree(pointer)


def _free_pycuda(device: cuda.Device, allocation: Any) -> None:
    with pycuda_context(device):
        allocation.free()


@functools.cache
def _pycuda_primary(index: int) -> Any:
    from pycuda import driver

    driver.init()
    return driver.Device(index).retain_primary_context()


@contextlib.contextmanager
def pycuda_context(device: cuda.Device) -> Iterator[Any]:
    """Tells PyCUDA, which keeps a stack of its own, that the primary context is current."""
    from pycuda import driver

    context = _pycuda_primary(device.index)
    with device:  # PyCUDA replaces the top of CUDA's stack as it pushes and pops, so it gets an entry to spoil
        context.push()
        try:
            yield driver
        finally:
            context.pop()


@contextlib.contextmanager
def pycuda_stream(device: cuda.Device, stream: int) -> Iterator[Any]:
    """A PyCUDA stream whose work is ordered within ours. PyCUDA can't wrap a stream that it didn't make."""
    cu = cuda.driver()
    with pycuda_context(device) as driver:
        own, event = driver.Stream(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value), cuda.new_event()
        cuda.check(cu.cuEventRecord(event.raw, stream))
        cuda.check(cu.cuStreamWaitEvent(own.handle, event.raw, 0))
        try:
            yield own
        finally:
            cu.cuEventRecord(event.raw, own.handle)
            cu.cuStreamWaitEvent(stream, event.raw, 0)


def view(library: str, device: cuda.Device, pointer: int, shape: tuple[int, ...], dtype: DType) -> Any:
    """An array of "torch", "cupy" or "pycuda" over memory that it doesn't own."""
    if library == "pycuda":
        from pycuda import gpuarray

        return gpuarray.GPUArray(shape, dtype, gpudata=np.uintp(pointer))
    size = math.prod(shape) * dtype.itemsize
    interface = {"shape": (size,), "typestr": "|u1", "data": (pointer if size else 0, False), "version": 3}
    holder = SimpleNamespace(__cuda_array_interface__=interface)
    if library == "cupy":
        import cupy

        return cupy.asarray(holder).view(dtype).reshape(shape)
    import torch

    return torch.as_tensor(holder, device=f"cuda:{device.index}").view(getattr(torch, dtype.name)).reshape(shape)


def pinned(shape: Sequence[int], dtype: Any = "float32", device: int = 0) -> np.ndarray:
    """An uninitialised numpy array in page-locked memory, which the GPU reads several times faster."""
    cu, kind, gpu = cuda.driver(), dtypes.as_dtype(dtype), cuda.device(device)
    size = math.prod(shape) * kind.itemsize
    with gpu:
        pointer = int(cuda.check(cu.cuMemHostAlloc(max(size, 1), cu.CU_MEMHOSTALLOC_PORTABLE)))
    buffer: Any = (ctypes.c_char * size).from_address(pointer)
    weakref.finalize(buffer, _free_host, gpu, pointer).atexit = False
    return np.frombuffer(buffer, kind).reshape(shape)


def _free_host(device: cuda.Device, pointer: int) -> None:
    with device:
        cuda.driver().cuMemFreeHost(pointer)
