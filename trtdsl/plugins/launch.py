"""Running a `Kernel` on device pointers."""

import contextlib
import ctypes
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import cuda, dtypes, memory
from ..errors import PluginError
from .kernel import Kernel, Shapes, size_at
from .nvrtc import compile_source

Launcher = Callable[[int], None]  # takes a stream


def prepare(
    kernel: Kernel, device: cuda.Device, shapes: Shapes, inputs: Sequence[int], outputs: Sequence[int], workspace: int
) -> Launcher:
    """A function that enqueues the kernel on these addresses. The device's context must be current for both."""
    if kernel.source is None:
        return _Callable(kernel.bound(), device, shapes, [*inputs, *outputs], workspace)
    cu = cuda.driver()
    _, function, widths = _load(kernel.source, kernel.name, device)
    sizes = [size_at(size, shapes) for size in kernel.sizes]
    if max(sizes, default=0) >= 2**31:
        raise PluginError(f"{kernel.name} gets sizes as 32-bit ints, but one is {max(sizes)}")
    pointers = [*outputs, workspace] if kernel.workspace else outputs
    types = (*[ctypes.c_void_p] * len(inputs), *[ctypes.c_int] * len(sizes), *[ctypes.c_void_p] * len(pointers))
    if widths != [ctypes.sizeof(kind) for kind in types]:
        raise PluginError(
            f"the kernel of {kernel.name} must take {len(inputs)} input pointers, {len(sizes)} ints and "
            f"{len(outputs)} output pointers{', then the workspace' if kernel.workspace else ''}, in that order"
        )
    grid, block = ([*(size_at(size, shapes) for size in side), 1, 1][:3] for side in (kernel.grid, kernel.block))
    shared = size_at(kernel.shared, shapes)
    if shared > 48 * 1024:
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cu.cuFuncSetAttribute(function, limit, max(shared, cuda.check(cu.cuFuncGetAttribute(limit, function))))

    def launch(stream: int) -> None:
        arguments = (*inputs, *sizes, *pointers), types
        if math.prod(grid) and (status := cu.cuLaunchKernel(function, *grid, *block, shared, stream, arguments, 0)[0]):
            raise PluginError(
                f"{kernel.name} can't launch with grid={grid}, block={block}, shared={shared}: {status.name}"
            )

    return launch


@functools.cache
def _load(source: str, name: str, device: cuda.Device) -> tuple[Any, Any, list[int]]:
    """The module, its kernel, and the size of each parameter. Modules stay loaded, since graphs point into them."""
    cu = cuda.driver()
    module = cuda.check(cu.cuModuleLoadData(compile_source(source, name, device.capability)))
    function = cuda.check(cu.cuModuleGetFunction(module, b"kernel"))
    widths: list[int] = []
    while not (info := cu.cuFuncGetParamInfo(function, len(widths)))[0]:
        widths.append(info[2])
    return module, function, widths


class _Callable:
    """Calls a node's `kernel` method on arrays of its library, with that library set to our stream."""

    def __init__(self, kernel: Kernel, device: cuda.Device, shapes: Shapes, pointers: Sequence[int], workspace: int):
        self.kernel, self.device, self.library = kernel, device, kernel.node.arrays
        self.takes_stream = "stream" in inspect.signature(kernel.node.kernel).parameters
        described = zip([*kernel.inputs, *kernel.outputs], [*shapes, *kernel.output_shapes(shapes)], pointers)
        views = [(pointer, tuple(shape), dtypes.as_dtype(port.dtype)) for port, shape, pointer in described]
        if kernel.workspace:
            views.append((workspace, (size_at(kernel.workspace, shapes),), np.dtype(np.uint8)))
        self.arrays = [memory.view(self.library, device, *view) for view in views]
        self.pool: Any = None

    @contextlib.contextmanager
    def _on(self, stream: int, capturing: bool) -> Iterator[Any]:
        """Temporaries made during a capture come from a pool of our own, since the graph goes on using them."""
        with contextlib.ExitStack() as stack:
            if self.library == "torch":
                import torch

                handle = torch.cuda.ExternalStream(stream, self.device.index) if stream else torch.cuda.default_stream()
                stack.enter_context(torch.cuda.stream(handle))
                if capturing:
                    self.pool = self.pool or torch.cuda.MemPool()
                    stack.enter_context(torch.cuda.use_mem_pool(self.pool, self.device.index))
            elif self.library == "cupy":
                import cupy

                stack.enter_context(cupy.cuda.Device(self.device.index))
                handle = stack.enter_context(cupy.cuda.ExternalStream(stream))
                if capturing:
                    self.pool = self.pool or cupy.cuda.MemoryPool()
                    stack.enter_context(cupy.cuda.using_allocator(self.pool.malloc))
            else:
                handle = stack.enter_context(memory.pycuda_stream(self.device, stream))
            yield handle

    def __call__(self, stream: int) -> None:
        before = cuda.captured_nodes(stream)
        with self._on(stream, before is not None) as handle:
            result = self.kernel.node.kernel(*self.arrays, **({"stream": handle} if self.takes_stream else {}))
        if hasattr(result, "__cuda_array_interface__") and not any(result is array for array in self.arrays):
            raise PluginError(f"{self.kernel.name}.kernel returned an array; it must write into its output arguments")
        if before is not None and cuda.captured_nodes(stream) == before:
            raise PluginError(f"{self.kernel.name}.kernel put no work on the engine's stream; launch on its `stream`")
