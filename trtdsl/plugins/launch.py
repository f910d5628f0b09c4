"""Running a `Kernel` on device pointers."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import cuda
from ..errors import PluginError
from . import limits
from .callables import MethodLauncher, Pools
from .kernel import Kernel, Shapes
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
    if reason := limits.refusal(kernel, shapes, _limits(function, device)):
        raise PluginError(reason)
    grid, block, shared, sizes = limits.dimensions(kernel, shapes)
    allow_shared(function, shared)
    # The driver reads as many bytes of each as its parameter has, which for an int are the low ones.
    values = [*inputs, *sizes, *outputs, *[workspace] * bool(kernel.workspace)]
    arguments = tuple(values), (ctypes.c_longlong,) * len(values)

    def launch(stream: int) -> None:
        if kernel.cooperative:
            (status,) = cu.cuLaunchCooperativeKernel(function, *grid, *block, shared, stream, arguments)
        else:
            (status,) = cu.cuLaunchKernel(function, *grid, *block, shared, stream, arguments, 0)
        if status:
            is_crowded = status == cu.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
            reason = "a grid that synchronizes must fit on the GPU all at once" if is_crowded else status.name
            raise PluginError(f"{kernel.name} can't launch with grid={grid}, block={block}, shared={shared}: {reason}")

    return launch


def _attribute(function: Any, name: str) -> int:
    cu = cuda.driver()
    return int(
        cuda.check(cu.cuFuncGetAttribute(getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function))
    )


def _limits(function: Any, device: cuda.Device) -> limits.Limits:
    shared = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - _attribute(function, "SHARED_SIZE_BYTES")
    return limits.Limits(_attribute(function, "MAX_THREADS_PER_BLOCK"), shared)


def allow_shared(function: Any, size: int) -> None:
    """Beyond 48 KiB, with its static share, a kernel has to ask. If the GPU has less, the launch fails."""
    if size > _attribute(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES"):
        cu = cuda.driver()
        cu.cuFuncSetAttribute(function, cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)


@functools.cache
def load_function(cubin: bytes, device: cuda.Device) -> Any:
    """The kernel's function. Its module stays loaded, since graphs point into it."""
    cu = cuda.driver()
    module = cuda.check(cu.cuModuleLoadData(cubin))
    return cuda.check(cu.cuModuleGetFunction(module, b"kernel"))
