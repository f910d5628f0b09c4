"""`Layout`: where an engine's tensors lie in one block of memory, for one set of input shapes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backend import messages
from ..core import dtypes
from ..core.dtypes import DType
from ..core.profiles import is_exact
from ..errors import ShapeError, UnsupportedError
from ..plugins.kernel import Kernel, size_at
from .plan import Context
from .serialized import SerializedEngine, Stage

_ALIGNMENT = 512  # that TensorRT asks of activation memory
Shapes = tuple[tuple[int, ...], ...]


class Buffer(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    size: int  # in bytes
    offset: int


class Layout:
    """It owns no memory. Making one sets these shapes on the contexts, of which there is one for each plan."""

    def __init__(self, serialized: SerializedEngine, contexts: Sequence[Context], profile: int, shapes: Shapes) -> None:
        self.profile, self.shapes = profile, shapes
        self.is_exact = is_exact(serialized.profiles[profile])
        self.size, self.has_run = 0, False
        self.buffers: dict[str, Buffer] = {}
        self.plan_inputs: dict[int, dict[str, Buffer]] = {}  # by the plan's index, and its own name for each
        self.workspaces: dict[int, int] = {}  # by the kernel's index
        self.updated: set[Buffer] = set()  # inputs that the engine writes to, as it does to a KV cache
        specs = serialized.inputs or []
        self.inputs = [self._place(spec.name, shape, spec.dtype) for spec, shape in zip(specs, shapes)]
        self.scratch_size = 0  # the plans run one after another, so they share their activation memory
        for stage in serialized.stages:
            if stage.plan is not None:
                self._add_plan(contexts[stage.plan], stage.plan, stage)
            else:
                self._add_kernel(serialized.kernels[stage.kernel or 0], stage)
        self.scratch = self._reserve(self.scratch_size)
        self.outputs = [self.buffers[spec.name] for spec in serialized.outputs]

    def _reserve(self, size: int) -> int:
        """TensorRT wants an address even for an empty tensor."""
        offset, self.size = self.size, self.size + -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT
        return offset

    def _place(self, name: str, shape: tuple[int, ...], dtype: DType) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        self.buffers[name] = Buffer(shape, dtype, size, self._reserve(size))
        return self.buffers[name]

    def _add_plan(self, context: Context, index: int, stage: Stage) -> None:
        plan = context.plan
        # A bundle from an earlier release has inputs that its piece never reads, and those have no buffer.
        self.plan_inputs[index] = inputs = {
            name: self.buffers.get(stage.carried.get(name, name))
            or Buffer(plan.any_shape(name, self.profile), plan.dtypes[name], 0, self._reserve(0))
            for name in plan.inputs
        }
        context.set_shapes({name: buffer.shape for name, buffer in inputs.items()})
        for name in plan.outputs:
            if source := plan.aliases.get(name):
                self.buffers[name] = inputs[source]
                self.updated.add(inputs[source])
            else:
                self._place(name, self._shape_of(context.raw, name), plan.dtypes[name])
        self.scratch_size = max(self.scratch_size, context.lay_out())

    def _shape_of(self, context: Any, name: str) -> tuple[int, ...]:
        try:
            shape = tuple(context.get_tensor_shape(name))
        except (RuntimeError, ValueError):
            shape = None
        if (errors := messages.take_errors()) or shape is None:
            raise ShapeError(f"the network can't take inputs of the shapes {list(self.shapes)}: {errors}")
        if -1 in shape:
            raise UnsupportedError(f"the shape of {name} depends on the data; run this plan with engine.raw")
        return shape

    def _add_kernel(self, kernel: Kernel, stage: Stage) -> None:
        shapes = [self.buffers[name].shape for name in stage.inputs]
        for name, shape, port in zip(stage.outputs, kernel.output_shapes(shapes), kernel.outputs):
            self._place(name, shape, dtypes.as_dtype(port.dtype))
        self.workspaces[stage.kernel or 0] = self._reserve(size_at(kernel.workspace, shapes))
