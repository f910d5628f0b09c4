"""`Program`: a run of our own kernels, which stands in a network as one custom node."""

import ctypes
import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .. import cuda
from ..core import storage
from ..cuda import memory
from ..errors import DeviceError
from .kernel import Kernel, Shapes, size_at
from .launch import allow_shared, load_function
from .nvrtc import compile_source


class Launch(Protocol):
    def __call__(self, stream: int, is_early: bool = False) -> None:
        """An early kernel may start before the one before it has ended, from Hopper on."""


class Step(NamedTuple):
    """One launch. Its sizes are trees, as a port's are."""

    name: str
    path: str  # of the module that it is named after
    source: int  # in the program's `sources`
    grid: list[Any]
    threads: int
    shared: int
    count: Any
    constants: int  # an offset into the program's
    buffers: list[list[Any]]  # each ["port", its index among the inputs and outputs] or ["workspace", an offset]
    lane: int  # steps on one lane run in order, and those on different ones side by side
    after: list[int]  # the steps on other lanes that it waits for


@dataclass(frozen=True)
class Program(Kernel):
    capability: int = 0  # of the GPUs that it was written for
    channels_last: list[int] = field(default_factory=list)
    sources: list[str] = field(default_factory=list, repr=False)
    steps: list[Step] = field(default_factory=list, repr=False)
    constants: bytes = field(default=b"", repr=False)  # the weights, which a bundle holds beside the JSON

    def is_channels_last(self, port: int) -> bool:
        return port in self.channels_last

    def to_json(self) -> dict[str, Any]:
        return Kernel.to_json(dataclasses.replace(self, constants=b"")) | {"constants": storage.digest(self.constants)}

    @classmethod
    def with_constants(cls, data: dict[str, Any], constants: bytes) -> Kernel:
        return cls.from_json(data | {"steps": [Step(*step) for step in data["steps"]], "constants": constants})


def compiled(source: str, capability: int) -> bytes:
    """Hopper has wgmma only as a target of its own, and NVRTC takes a generic lambda for host code unless told."""
    return compile_source(source, "trtdsl", f"{capability}{'a' * (capability == 90)}", flags=("-default-device",))


def compiler_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


class Loaded:
    """A program's code and weights on a GPU. Every method needs the device's context to be current."""

    def __init__(self, program: Program, device: cuda.Device) -> None:
        if program.capability != device.capability:
            raise DeviceError(
                f"this engine's kernels were chosen for sm{program.capability}, and can't run on {device}; "
                "build it again on this GPU, or without kernels=True"
            )
        cu, self._program = cuda.driver(), program
        with compiler_pool() as pool:
            cubins = pool.map(lambda source: compiled(source, device.capability), program.sources)
            self._functions = [load_function(cubin, device) for cubin in cubins]
        for step in program.steps:
            allow_shared(self._functions[step.source], step.shared)
        self._constants = memory.Block(device, len(program.constants), "driver")
        if program.constants:
            cuda.check(cu.cuMemcpyHtoD(self._constants.pointer, program.constants, len(program.constants)))
            cuda.check(cu.cuStreamSynchronize(0))  # a copy from pageable memory may return before it has arrived
        self._lanes = [cuda.new_stream() for _ in range(max(step.lane for step in program.steps))]
        ends = {step.lane: index for index, step in enumerate(program.steps) if step.lane}
        self._ends = list(ends.values())
        awaited = {-1, *self._ends, *(index for step in program.steps for index in step.after)}
        self._events = {index: cuda.new_event() for index in awaited}

    def launches(self, shapes: Shapes, ports: Sequence[int], workspace: int) -> list[Launch]:
        return [self._launch(step, shapes, ports, workspace) for step in self._program.steps]

    def _launch(self, step: Step, shapes: Shapes, ports: Sequence[int], workspace: int) -> Launch:
        cu, function = cuda.driver(), self._functions[step.source]
        places = [ports[at] if kind == "port" else workspace + size_at(at, shapes) for kind, at in step.buffers]
        values = self._constants.pointer + step.constants, *places, size_at(step.count, shapes)
        arguments = (ctypes.c_uint64 * len(values))(*values)
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
        early = cu.CUlaunchAttribute()
        early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = [*(size_at(size, shapes) for size in step.grid), 1, 1][:3]
        config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes = step.threads, 1, 1, step.shared
        config.attrs = [early]

        def launch(stream: int, is_early: bool = False, alive: Any = (self, arguments)) -> None:
            config.hStream, config.numAttrs = stream, int(is_early and self._program.capability >= 90)
            if config.gridDimX:
                cuda.check(cu.cuLaunchKernelEx(config, function, ctypes.addressof(pointers), 0))

        return launch

    def enqueue(self, launches: Sequence[Launch], stream: int) -> None:
        """The other lanes fork from the stream, and join it again."""
        cu, check, events = cuda.driver(), cuda.check, self._events
        streams, started = [stream, *(int(lane.raw) for lane in self._lanes)], set[int]()
        if self._lanes:
            check(cu.cuEventRecord(events[-1].raw, stream))
        for index, (step, launch) in enumerate(zip(self._program.steps, launches)):
            own, is_first = streams[step.lane], step.lane not in started
            for earlier in step.after or [-1] * (is_first and step.lane > 0):
                check(cu.cuStreamWaitEvent(own, events[earlier].raw, 0))
            launch(own, not is_first or bool(step.after))
            started.add(step.lane)
            if index in events:
                check(cu.cuEventRecord(events[index].raw, own))
        for index in self._ends:
            check(cu.cuStreamWaitEvent(stream, events[index].raw, 0))
        check(cu.cuEventRecord(events[-1].raw, stream))  # without a graph, this keeps TensorRT's next kernel waiting


class Bound:
    """A loaded program at one set of shapes and addresses. Calling it with a stream enqueues it."""

    def __init__(self, loaded: Loaded, shapes: Shapes, ports: Sequence[int], workspace: int) -> None:
        self._loaded, self.launches = loaded, loaded.launches(shapes, ports, workspace)

    def __call__(self, stream: int) -> None:
        self._loaded.enqueue(self.launches, stream)
