"""`Runner`: an engine made ready for one set of input shapes, with its buffers, contexts and CUDA graph."""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import backend, cuda
from ..backend import messages
from ..core import dtypes
from ..core.dtypes import DType
from ..core.signature import Dim, check_shapes
from ..cuda import memory
from ..errors import EngineError, PluginError, ShapeError, UnsupportedError
from ..plugins import failures, launch
from ..plugins.kernel import Kernel, size_at
from . import ordering
from .plan import Plan
from .serialized import SerializedEngine, Stage


class Buffer(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    size: int
    pointer: int


def _choose_profile(profiles: Sequence[Sequence[Dim]], sizes: Mapping[str, int]) -> int:
    """Of the profiles that hold these sizes, the one that was tuned nearest to them, and then the narrowest."""
    fitting = [i for i, dims in enumerate(profiles) if all(dim.min <= sizes[dim.name] <= dim.max for dim in dims)]
    if not fitting:
        ranges = "; ".join(", ".join(f"{dim} in {dim.min}..{dim.max}" for dim in dims) for dims in profiles)
        raise ShapeError(f"the sizes {dict(sizes)} lie in none of this engine's profiles: {ranges}")

    def distance(index: int) -> tuple[float, int]:
        dims = profiles[index]
        return sum(abs(math.log((sizes[d.name] + 1) / (d.opt + 1))) for d in dims), sum(d.max - d.min for d in dims)

    return min(fitting, key=distance)


class Runner:
    """Every method needs the device's context to be current."""

    def __init__(
        self,
        serialized: SerializedEngine,
        plans: Sequence[Plan],
        device: cuda.Device,
        shapes: Sequence[tuple[int, ...]],
        stream: int,
        allocate: memory.Allocator,
    ) -> None:
        specs = serialized.inputs or []
        self._profile = _choose_profile(serialized.profiles, check_shapes(specs, shapes))
        self._plans, self._device, self._own_stream = plans, device, stream
        self._in_order = backend.starts_kernels_early(device.capability)
        self._new_block, self._blocks = allocate, list[Any]()
        self._buffers: dict[str, Buffer] = {}
        self._scratch: list[tuple[Any, int]] = []
        self._unused = self._reserve(0)
        self.contexts: list[Any] = []
        self.inputs = [self._allocate(spec.name, shape, spec.dtype) for spec, shape in zip(specs, shapes)]
        self.stages = [
            self._bind_plan(plans[stage.plan], stage)
            if stage.plan is not None
            else self._bind_kernel(serialized.kernels[stage.kernel or 0], stage)
            for stage in serialized.stages
        ]
        # The plans run one after another, so they share their activation memory.
        scratch = self._reserve(max((size for _, size in self._scratch), default=0))
        for context, size in self._scratch:
            context.set_device_memory(scratch, size)
        self.outputs = [self._buffers[spec.name] for spec in serialized.outputs]
        self.graph: cuda.Handle | None = None
        self.is_new = True

    def _reserve(self, size: int) -> int:
        self._blocks.append(self._new_block(self._device, size))
        return self._blocks[-1].pointer

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: DType) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        buffer = self._buffers[name] = Buffer(shape, dtype, size, self._reserve(size))
        return buffer

    def _bind_plan(self, plan: Plan, stage: Stage) -> Callable[[int], None]:
        context = plan.new_context()
        messages.take_errors()
        if self._profile:
            context.set_optimization_profile_async(self._profile, self._own_stream)
        for name in plan.inputs:
            buffer = self._buffers.get(stage.carried.get(name, name))
            # A bundle from an earlier release has inputs that its piece never reads, and those have no buffer.
            shape = buffer.shape if buffer else plan.any_shape(name, self._profile)
            if not context.set_input_shape(name, shape):
                raise ShapeError(f"TensorRT refuses the shape {tuple(shape)} for {name}: {messages.take_errors()}")
            context.set_tensor_address(name, buffer.pointer if buffer else self._unused)
        for name in plan.outputs:
            if source := plan.aliases.get(name):
                self._buffers[name] = self._buffers[stage.carried.get(source, source)]
            else:
                self._allocate(name, self._shape_of(context, name), plan.dtypes[name])
            context.set_tensor_address(name, self._buffers[name].pointer)
        self._scratch.append((context, context.update_device_memory_size_for_shapes()))
        self.contexts.append(context)
        in_order = self._in_order  # with `self` in the closure, a dropped runner would hold its memory until collected

        def enqueue(stream: int) -> None:
            with ordering.in_a_graph(stream) if in_order else contextlib.nullcontext():
                if not context.execute_async_v3(stream):
                    failures.raise_pending()
                    raise EngineError(f"TensorRT failed to run the engine: {messages.take_errors()}")

        return enqueue

    def _shape_of(self, context: Any, name: str) -> tuple[int, ...]:
        try:
            shape = tuple(context.get_tensor_shape(name))
        except (RuntimeError, ValueError):
            shape = None
        if (errors := messages.take_errors()) or shape is None:
            raise ShapeError(f"the network can't take inputs of the shapes {[b.shape for b in self.inputs]}: {errors}")
        if -1 in shape:
            raise UnsupportedError(f"the shape of {name} depends on the data; run this plan with engine.raw")
        return shape

    def _bind_kernel(self, kernel: Kernel, stage: Stage) -> Callable[[int], None]:
        inputs = [self._buffers[name] for name in stage.inputs]
        shapes = [buffer.shape for buffer in inputs]
        described = zip(stage.outputs, kernel.output_shapes(shapes), kernel.outputs)
        outputs = [self._allocate(name, shape, dtypes.as_dtype(port.dtype)) for name, shape, port in described]
        workspace = self._reserve(size_at(kernel.workspace, shapes))
        reads, writes = ([buffer.pointer for buffer in side] for side in (inputs, outputs))
        return launch.prepare(kernel, self._device, shapes, reads, writes, workspace)

    def enqueue(self, stream: int) -> None:
        for stage in self.stages:
            stage(stream)

    def run(self, stream: int) -> None:
        if self.graph:
            cuda.check(cuda.driver().cuGraphLaunch(self.graph.raw, stream))
        else:
            self.enqueue(stream)

    def warm_up(self, capture: bool) -> None:
        """Runs once on the inputs that are in place, as TensorRT needs before a capture, and records the graph."""
        stream = self._own_stream
        self.enqueue(stream)
        cuda.check(cuda.driver().cuStreamSynchronize(stream))
        for plan in self._plans:
            plan.keep_kernels()
        if capture and all(backend.can_capture(context, stream) for context in self.contexts):
            try:
                self.graph = cuda.capture(stream, lambda: self.enqueue(stream))
            except PluginError:
                raise
            except Exception as error:  # it ran a moment ago, so it is the capture that a loop or a kernel can't bear
                warnings.warn(f"this engine runs without a CUDA graph, since its capture failed: {error}", stacklevel=2)
        if self._in_order and not self.graph:
            for context in self.contexts:
                ordering.without_a_graph(context)
        self.is_new = False
