"""The few CUDA driver calls that we need, with failures raised as DeviceError. Pasted code calls it `td.cuda`."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..errors import DeviceError, missing_from
from . import amp
from .torch_shims import current_device, empty_cache, is_available, is_bf16_supported, manual_seed, manual_seed_all

__all__ = [
    "amp", "current_device", "device_count", "empty_cache", "is_available", "is_bf16_supported", "manual_seed",
    "manual_seed_all", "synchronize",
]  # fmt: skip


@functools.cache
def driver() -> Any:
    from cuda.bindings import driver

    return driver


def check(result: tuple[Any, ...]) -> Any:
    """The value of a driver call."""
    if result[0]:
        raise DeviceError(f"CUDA failed with {result[0].name}: {driver().cuGetErrorString(result[0])[1].decode()}")
    return result[1] if len(result) == 2 else result[1:]


@functools.cache
def unavailable() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        status = driver().cuInit(0)[0]
    except RuntimeError:
        return "no NVIDIA driver was found"
    return f"the NVIDIA driver finds no usable GPU ({status.name})" if status else None


def has_gpu() -> bool:
    """Whether there is a GPU to run engines on."""
    return unavailable() is None


def driver_version() -> int:
    """The CUDA release that the driver supports."""
    return check(driver().cuDriverGetVersion())


def bindings_version() -> int:
    """The CUDA release that the Python bindings are for."""
    return int(driver().CUDA_VERSION)


def release(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def device_count() -> int:
    """How many GPUs this machine has."""
    return check(driver().cuDeviceGetCount()) if has_gpu() else 0


class Device:
    """A GPU's primary context, which torch and CuPy use too. `with device:` makes it current in this thread."""

    def __init__(self, index: int) -> None:
        cu = driver()
        self.index = index
        self._handle = handle = check(cu.cuDeviceGet(index))
        self.name: str = check(cu.cuDeviceGetName(128, handle)).partition(b"\0")[0].decode()
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.context = check(cu.cuDevicePrimaryCtxRetain(handle))

    def attribute(self, name: str) -> int:
        attribute = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(driver().cuDeviceGetAttribute(attribute, self._handle)))

    def __str__(self) -> str:
        return f"{self.name} (sm{self.capability})"

    def __enter__(self) -> None:
        check(driver().cuCtxPushCurrent(self.context))

    def __exit__(self, *error: Any) -> None:
        driver().cuCtxPopCurrent()


@functools.cache
def device(index: int = 0) -> Device:
    if reason := unavailable():
        raise DeviceError(f"running an engine needs a GPU, but {reason}; building and net.simulate(x) need none")
    if not isinstance(index, int) or not 0 <= index < device_count():
        raise DeviceError(f"there is no device {index!r}; the GPUs here are numbered 0 to {device_count() - 1}")
    return Device(index)


def synchronize(device: Any = None) -> None:
    """Waits for a GPU's work, or with no index, for that of every GPU in use. With no GPU it does nothing."""
    index = str(device).rpartition(":")[2]
    for number in range(device_count()):
        cu = driver()
        _, in_use = check(cu.cuDevicePrimaryCtxGetState(check(cu.cuDeviceGet(number))))
        if in_use and (not index.isdigit() or int(index) == number):
            with _device(number):
                check(cu.cuCtxSynchronize())


_device = device  # torch's name for the argument above hides the function


class Handle:
    """A CUDA object that is destroyed with its last reference."""

    def __init__(self, raw: Any, destroy: Callable[[Any], Any]) -> None:
        self.raw = raw
        weakref.finalize(self, destroy, raw).atexit = False


def new_stream() -> Handle:
    cu = driver()
    return Handle(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)), cu.cuStreamDestroy)


def new_event(timing: bool = False) -> Handle:
    cu = driver()
    return Handle(check(cu.cuEventCreate(0 if timing else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)), cu.cuEventDestroy)


def milliseconds(enqueue: Callable[[int], None], stream: int, runs: int) -> float:
    """How long the GPU takes for what `enqueue(stream)` gives it, as the mean of so many runs."""
    cu, start, end = driver(), new_event(timing=True), new_event(timing=True)
    enqueue(stream)  # so that the GPU is busy when the clock starts
    check(cu.cuEventRecord(start.raw, stream))
    for _ in range(runs):
        enqueue(stream)
    check(cu.cuEventRecord(end.raw, stream))
    check(cu.cuEventSynchronize(end.raw))
    return float(check(cu.cuEventElapsedTime(start.raw, end.raw))) / runs


_capturing = threading.Lock()


def capture(stream: int, enqueue: Callable[[], None]) -> Handle:
    """What `enqueue` puts on the stream, as a graph that can be launched."""
    cu = driver()
    with _capturing:
        # Relaxed, so that other threads, and the garbage collector in this one, may go on using CUDA.
        check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            enqueue()
        finally:
            ended = cu.cuStreamEndCapture(stream)
    graph = Handle(check(ended), cu.cuGraphDestroy)
    return Handle(check(cu.cuGraphInstantiate(graph.raw, 0)), cu.cuGraphExecDestroy)


def captured_graph(stream: int) -> Any:
    """The graph that the stream is being captured into, or None."""
    status, _, graph, *_ = check(driver().cuStreamGetCaptureInfo(stream))
    return graph if status == 1 else None


def nodes(graph: Any) -> list[Any]:
    _, count = check(driver().cuGraphGetNodes(graph))
    return check(driver().cuGraphGetNodes(graph, count))[0] if count else []


if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
