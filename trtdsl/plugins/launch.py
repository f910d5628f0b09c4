"""Running a `Kernel` on device pointers."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import cuda
from ..errors import PluginError
from .callables import MethodLauncher, Pools
from .kernel import Kernel, Shapes, size_at
from .nvrtc import compile_source

Launcher = Callable[[int], None]  # takes a stream


def prepare(
    kernel: Kernel,
    device: cuda.Device,
    shapes: Shapes,
    inputs: Sequence[int],
    outputs: Sequence[int],
    workspace: int,
    pools: Pools | None = None,
) -> Launcher:
    """A function that enqueues the kernel on these addresses. The device's context must be current for both."""
    if not any(map(math.prod, kernel.output_shapes(shapes))):
        return lambda stream: None
    if kernel.source is None:
        return MethodLauncher(kernel.bound(), device, shapes, [*inputs, *outputs], workspace, pools or Pools())
    cu = cuda.driver()
    function = load_function(compile_source(kernel.source, kernel.name, device.capability), device)
    sizes = [size_at(size, shapes) for size in kernel.sizes]
    if max(sizes, default=0) >= 2**31:
        raise PluginError(f"{kernel.name} gets sizes as 32-bit ints, but one is {max(sizes)}")
    pointers = [*outputs, workspace] if kernel.workspace else outputs
    types = (*[ctypes.c_void_p] * len(inputs), *[ctypes.c_int] * len(sizes), *[ctypes.c_void_p] * len(pointers))
    grid, block = ([*(size_at(size, shapes) for size in side), 1, 1][:3] for side in (kernel.grid, kernel.block))
    shared = size_at(kernel.shared, shapes)
    allow_shared(function, shared)

    def launch(stream: int) -> None:
        arguments = (*inputs, *sizes, *pointers), types
        if math.prod(grid) and (status := cu.cuLaunchKernel(function, *grid, *block, shared, stream, arguments, 0)[0]):
            raise PluginError(
                f"{kernel.name} can't launch with grid={grid}, block={block}, shared={shared}: {status.name}"
            )

    return launch


def allow_shared(function: Any, size: int) -> None:
    """If the GPU has less shared memory, the launch fails and says how much was asked for."""
    if size > 48 * 1024:
        cu = cuda.driver()
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cu.cuFuncSetAttribute(function, limit, max(size, cuda.check(cu.cuFuncGetAttribute(limit, function))))


@functools.cache
def load_function(cubin: bytes, device: cuda.Device) -> Any:
    """The kernel's function. Its module stays loaded, since graphs point into it."""
    cu = cuda.driver()
    module = cuda.check(cu.cuModuleLoadData(cubin))
    return cuda.check(cu.cuModuleGetFunction(module, b"kernel"))
