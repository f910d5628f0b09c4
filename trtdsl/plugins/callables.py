"""Running a node's Python `kernel` method on torch, CuPy or PyCUDA arrays."""

import contextlib
import importlib.util
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import cuda
from ..core import dtypes
from ..cuda import memory
from ..errors import PluginError
from .kernel import Kernel, Shapes, size_at

_pooling = threading.Lock()
_retired: list[Any] = []


def _retire(pools: dict[str, Any]) -> None:
    """torch can abort if one pool is freed while another is in use, so a pool that dies then waits for the next."""
    while pools:
        _retired.append(pools.popitem()[1])
    if _pooling.acquire(blocking=False):
        _retired.clear()
        _pooling.release()


class Pools:
    """Memory for the temporaries of graphs that never run at the same time, from each array library."""

    def __init__(self) -> None:
        self._made: dict[str, Any] = {}
        weakref.finalize(self, _retire, self._made).atexit = False

    def get(self, library: str, create: Callable[[], Any]) -> Any:
        if library not in self._made:
            self._made[library] = create()
        return self._made[library]


class MethodLauncher:
    """Calls a node's `kernel` method on arrays of its library, with that library set to our stream."""

    def __init__(
        self, kernel: Kernel, device: cuda.Device, shapes: Shapes, pointers: Sequence[int], workspace: int, pools: Pools
    ):
        self.kernel, self.device, self.library, self.pools = kernel, device, kernel.node.arrays, pools
        if not importlib.util.find_spec(self.library):
            raise PluginError(f"{kernel.name}.kernel takes {self.library} arrays, but {self.library} isn't installed")
        if self.library == "torch" and not memory.torch_has_cuda():
            raise PluginError(f"{kernel.name}.kernel takes torch arrays, so it needs a build of torch for this GPU")
        self.takes_stream = "stream" in inspect.signature(kernel.node.kernel).parameters
        described = zip([*kernel.inputs, *kernel.outputs], [*shapes, *kernel.output_shapes(shapes)], pointers)
        views = [(pointer, tuple(shape), dtypes.as_dtype(port.dtype)) for port, shape, pointer in described]
        if kernel.workspace:
            views.append((workspace, (size_at(kernel.workspace, shapes),), np.dtype(np.uint8)))
        self.arrays = [memory.view(self.library, device, *view) for view in views]

    @contextlib.contextmanager
    def _on(self, stream: int, capturing: bool) -> Iterator[Any]:
        """Temporaries made during a capture come from a pool of our own, since the graph goes on using them."""
        with contextlib.ExitStack() as stack:
            if self.library == "torch":
                import torch

                index, default = self.device.index, stream in (0, 1)  # 1 is CU_STREAM_LEGACY
                handle = torch.cuda.default_stream(index) if default else torch.cuda.ExternalStream(stream, index)
                stack.enter_context(torch.cuda.stream(handle))
                if capturing:
                    stack.enter_context(_pooling)
                    stack.enter_context(torch.cuda.use_mem_pool(self.pools.get("torch", torch.cuda.MemPool), index))
            elif self.library == "cupy":
                import cupy

                stack.enter_context(cupy.cuda.Device(self.device.index))
                handle = stack.enter_context(cupy.cuda.ExternalStream(stream))
                if capturing:
                    stack.enter_context(cupy.cuda.using_allocator(self.pools.get("cupy", cupy.cuda.MemoryPool).malloc))
            else:
                handle = stack.enter_context(memory.pycuda_stream(self.device, stream))
            yield handle

    def _run(self, stream: int, capturing: bool) -> Sequence[Any]:
        with self._on(stream, capturing) as handle:
            result = self.kernel.node.kernel(*self.arrays, **({"stream": handle} if self.takes_stream else {}))
        return result if isinstance(result, tuple | list) else [result]

    def __call__(self, stream: int) -> None:
        graph = cuda.captured_graph(stream)
        before = None if graph is None else len(cuda.nodes(graph))
        with self.device:  # freeing a PyCUDA stream may change the current context
            results = self._run(stream, before is not None)
        if any(hasattr(result, "shape") and all(result is not array for array in self.arrays) for result in results):
            raise PluginError(f"{self.kernel.name}.kernel returned an array; it must write into its output arguments")
        if before is not None and len(cuda.nodes(graph)) == before:
            raise PluginError(f"{self.kernel.name}.kernel put no work on the engine's stream; launch on its `stream`")
