"""`DeviceArray`: a result on the GPU, where there is no array library to make one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import cuda
from ..core.dtypes import DType
from .memory import Block

DLPACK_CUDA, DLPACK_MANAGED = 2, 13  # DLDeviceType


class DeviceArray:
    """Other libraries take it without a copy, through DLPack or `__cuda_array_interface__`."""

    def __init__(self, shape: Sequence[int], dtype: DType, device: cuda.Device) -> None:
        self.shape, self.dtype, self.nbytes = tuple(shape), dtype, math.prod(shape) * dtype.itemsize
        self._device, self._block = device, Block(device, self.nbytes, "driver")
        self.pointer = self._block.pointer

    def get(self) -> np.ndarray:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        with self._device:
            cuda.check(cuda.driver().cuMemcpyDtoH(array.ctypes.data, self.pointer, self.nbytes))
        return array

    # The call that makes one waits for the GPU, so neither protocol has a stream to order.
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self.pointer if self.nbytes else 0, False
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._device.index

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        from cuda.core import Buffer
        from cuda.core.utils import StridedMemoryView

        with self._device:
            buffer = Buffer.from_handle(self.pointer, max(self.nbytes, 1), owner=self._block)
            return StridedMemoryView.from_buffer(buffer, self.shape, dtype=self.dtype).__dlpack__(**options)

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype.name}, on GPU {self._device.index})"
