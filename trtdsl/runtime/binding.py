"""`Binding`: contexts and kernels that are set to one layout's shapes and addresses, ready to enqueue."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import backend, cuda
from ..backend import messages
from ..cuda import graphs
from ..errors import EngineError
from ..plugins import failures, launch
from ..plugins.callables import Pools
from ..plugins.program import Bound, Loaded
from . import ordering
from .layout import Buffer, Layout
from .plan import Context
from .serialized import SerializedEngine

Placed = Mapping[Buffer, int]  # the buffers that lie in the caller's own arrays, and where


class Binding:
    """It can be enqueued until its contexts are bound again, and a graph of it runs for as long as it is kept.

    Every method needs the device's context to be current.
    """

    def __init__(
        self,
        serialized: SerializedEngine,
        contexts: Sequence[Context],
        layout: Layout,
        base: int,
        placed: Placed,
        pools: Pools,
        programs: Mapping[int, Loaded],
    ) -> None:
        self.contexts, self._device = contexts, contexts[0].plan.device
        self.needs_its_contexts = not backend.graphs_share_contexts()  # whether a graph of it reads their state
        self._snapshots: list[Any] = []
        self.stages: list[Context | launch.Launcher] = []

        def address(buffer: Buffer) -> int:
            return placed.get(buffer) or base + buffer.offset

        for stage in serialized.stages:
            if stage.plan is None:
                sides = [[layout.buffers[name] for name in names] for names in (stage.inputs, stage.outputs)]
                reads, writes = ([address(buffer) for buffer in side] for side in sides)
                kernel, workspace = serialized.kernels[stage.kernel or 0], base + layout.workspaces[stage.kernel or 0]
                shapes = [buffer.shape for buffer in sides[0]]
                if program := programs.get(stage.kernel or 0):
                    self.stages.append(Bound(program, shapes, [*reads, *writes], workspace))
                else:
                    self.stages.append(launch.prepare(kernel, self._device, shapes, reads, writes, workspace, pools))
                continue
            context, inputs = contexts[stage.plan], layout.plan_inputs[stage.plan]
            if (shapes_wanted := {name: buffer.shape for name, buffer in inputs.items()}) != context.shapes:
                context.set_shapes(shapes_wanted)
            if (size := context.lay_out()) > layout.scratch_size:
                raise EngineError(
                    f"TensorRT asked for {layout.scratch_size} bytes for these shapes, and now for {size}"
                )
            context.raw.set_device_memory(base + layout.scratch, layout.scratch_size)
            for name, buffer in (inputs | {name: layout.buffers[name] for name in context.plan.outputs}).items():
                context.raw.set_tensor_address(name, address(buffer))
            self.stages.append(context)

    def enqueue(self, stream: int) -> None:
        for stage in self.stages:
            self.enqueue_stage(stage, stream)

    def enqueue_stage(self, stage: Context | launch.Launcher, stream: int) -> None:
        if not isinstance(stage, Context):
            return stage(stream)
        graph = cuda.captured_graph(stream)
        earlier = set() if graph is None else set(map(int, cuda.nodes(graph)))
        if not stage.raw.execute_async_v3(stream):
            failures.raise_pending()
            raise EngineError(f"TensorRT failed to run the engine: {messages.take_errors()}")
        if graph is None:
            return stage.note_run()
        if backend.starts_kernels_early(self._device.capability):
            ordering.in_a_graph(graph, earlier)
        if not self.needs_its_contexts:
            snapshots = graphs.detach([node for node in cuda.nodes(graph) if int(node) not in earlier], self._device)
            self.needs_its_contexts = snapshots is None
            self._snapshots += snapshots or ()
