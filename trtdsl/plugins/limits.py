"""What CUDA allows of a launch."""

import math
from typing import NamedTuple

from .kernel import Kernel, Shapes, size_at

_GRID, _BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


class Limits(NamedTuple):
    """Those that depend on the kernel and the GPU. The defaults are the highest of any."""

    threads: int = 1024
    shared: int = 227 * 1024  # dynamic bytes


class Dimensions(NamedTuple):
    grid: list[int]
    block: list[int]
    shared: int
    sizes: list[int]


def dimensions(kernel: Kernel, shapes: Shapes) -> Dimensions:
    grid, block = ([*(size_at(size, shapes) for size in side), 1, 1][:3] for side in (kernel.grid, kernel.block))
    return Dimensions(grid, block, size_at(kernel.shared, shapes), [size_at(size, shapes) for size in kernel.sizes])


def refusal(kernel: Kernel, shapes: Shapes, limits: Limits) -> str | None:
    """Why the kernel can't be launched on inputs of these shapes, if it can't."""
    if not any(map(math.prod, kernel.output_shapes(shapes))):
        return None  # nothing is launched
    found = dimensions(kernel, shapes)
    reason = _reason(kernel, found, limits)
    return reason and (
        f"{kernel.name} can't launch with grid={found.grid}, block={found.block}, shared={found.shared} "
        f"for inputs of {' and '.join(str(tuple(shape)) for shape in shapes)}: {reason}"
    )


def _reason(kernel: Kernel, found: Dimensions, limits: Limits) -> str | None:
    if min(*found.grid, *found.block) < 1:
        return "no thread would write the outputs; round the grid up, as in (n + 255) // 256"
    for name, sizes, most in ("grid", found.grid, _GRID), ("block", found.block, _BLOCK):
        for axis, size, limit in zip("xyz", sizes, most):
            if size > limit:
                return f"a {name}'s {axis} is at most {limit:,}"
    if math.prod(found.block) > limits.threads:
        cause = ", by its __launch_bounds__ or its registers" * (limits.threads < Limits().threads)
        return f"a block of this kernel has at most {limits.threads} threads{cause}"
    if not 0 <= found.shared <= limits.shared:
        return f"it can have 0 to {limits.shared:,} bytes of dynamic shared memory"
    for index, size in enumerate(found.sizes):
        if index not in kernel.wide and not -(2**31) <= size < 2**31:
            advice = "" if kernel.broadcasts else "; declare it as int64_t"
            return f"it gets a size as a 32-bit int, but that is {size:,}{advice}"
    return None
