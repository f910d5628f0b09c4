"""Device memory from torch or PyCUDA, page-locked host memory, and views of device pointers."""

import contextlib
import ctypes
import functools
import importlib.util
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import cuda
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import DeviceError


def _torch_has_cuda() -> bool:
    return importlib.util.find_spec("torch") is not None and importlib.import_module("torch").cuda.is_available()


def provider() -> str:
    """Either "torch" or "pycuda". A program that hasn't imported torch is spared that import if PyCUDA is there."""
    chosen, pycuda = os.environ.get("TRTDSL_MEMORY"), importlib.util.find_spec("pycuda")
    if chosen not in (None, "", "torch", "pycuda"):
        raise DeviceError(f"TRTDSL_MEMORY is {chosen!r}; it must be 'torch' or 'pycuda'")
    if chosen != "pycuda" and (chosen or "torch" in sys.modules or not pycuda) and _torch_has_cuda():
        return "torch"
    if chosen != "torch" and pycuda:
        return "pycuda"
    raise DeviceError("running an engine needs a CUDA build of torch, or PyCUDA: install trtdsl's [pycuda] extra")


def _no_room(device: cuda.Device, size: int) -> DeviceError:
    # RTX asks for terabytes to run a conditional in a profile with a range, whatever the batch.
    other = ", or if the network has a conditional, build it with profiles of exact sizes" * (size > 2**40)
    return DeviceError(f"{device} has no room for {size / 2**20:.0f} MiB; lower the batch size{other}")


class Block:
    """Device memory, aligned as TensorRT needs it. It is freed with its last reference."""

    def __init__(self, device: cuda.Device, size: int) -> None:
        size = max(size, 1)  # TensorRT wants an address even for an empty tensor
        if provider() == "torch":
            import torch

            try:
                self._owner = torch.empty(size, dtype=torch.uint8, device=f"cuda:{device.index}")
            except torch.OutOfMemoryError:
                raise _no_room(device, size) from None
            torch.cuda.current_stream(device.index).synchronize()  # torch may still be using what it just recycled
            self.pointer: int = self._owner.data_ptr()
            return
        with pycuda_context(device) as driver:
            try:
                allocation = driver.mem_alloc(size)
            except driver.MemoryError:
                raise _no_room(device, size) from None
        self.pointer = int(allocation)
        weakref.finalize(self, _free, device, allocation).atexit = False


class PoisonedBlock:
    """A block in which every float is NaN. It comes from the driver, so it needs neither torch nor PyCUDA."""

    def __init__(self, device: cuda.Device, size: int) -> None:
        cu, size = cuda.driver(), max(size, 1)
        with device:
            result = cu.cuMemAlloc(size)
            if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise _no_room(device, size)
            self.pointer = int(cuda.check(result))
            weakref.finalize(self, _free_poisoned, device, self.pointer).atexit = False
            # The default stream would break a capture that another thread has under way.
            stream = cuda.new_stream()
            cuda.check(cu.cuMemsetD8Async(self.pointer, 0xFF, size, stream.raw))
            cuda.check(cu.cuStreamSynchronize(stream.raw))


Allocator = Callable[[cuda.Device, int], Block | PoisonedBlock]


def _free_poisoned(device: cuda.Device, pointer: int) -> None:
    with device:
        cuda.driver().cuMemFree(pointer)


def _free(device: cuda.Device, allocation: Any) -> None:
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
