"""Which TensorRT is loaded, and what it can do. Other modules ask for abilities, never for a name or version."""

import functools
import importlib
import importlib.util
import os
from typing import Any

from .. import cuda
from ..errors import UnsupportedError

_MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


@functools.cache
def name() -> str:
    """Either "tensorrt" or "rtx". Standard TensorRT needs a GPU even to build, so it is chosen only with one."""
    chosen = os.environ.get("TRTDSL_BACKEND")
    if not chosen:
        return "tensorrt" if importlib.util.find_spec("tensorrt") and not cuda.unavailable() else "rtx"
    if chosen not in _MODULES:
        raise UnsupportedError(f"TRTDSL_BACKEND is {chosen!r}; it must be 'tensorrt' or 'rtx'")
    return chosen


@functools.cache
def _module() -> Any:
    try:
        return importlib.import_module(_MODULES[name()])
    except ImportError as error:
        fix = "tensorrt-rtx" if is_rtx() else "trtdsl's [tensorrt] extra"
        raise UnsupportedError(f"can't import {_MODULES[name()]} ({error}); install {fix}") from None


class _Lazy:
    """Stands for the TensorRT module, which is imported on first use."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        self.__dict__[attribute] = value = getattr(_module(), attribute)
        return value


trt: Any = _Lazy()


def is_rtx() -> bool:
    return name() == "rtx"


def compiles_just_in_time() -> bool:
    """Whether kernels are compiled where a plan is loaded. Then a build needs no GPU and times nothing."""
    return is_rtx()


def gains_from_rewrites() -> bool:
    """Whether the rewrites were measured to win here."""
    return is_rtx()


def starts_kernels_early(capability: int) -> bool:
    """Whether a kernel may read what the one before it has yet to write; see `runtime.ordering`."""
    return is_rtx() and capability >= 90


def has_plugins() -> bool:
    return has_layer("plugin_v3")


def version() -> tuple[int, ...]:
    return tuple(int(part) for part in _module().__version__.split(".")[:4] if part.isdigit())


def release() -> str:
    return f"{'TensorRT-RTX' if is_rtx() else 'TensorRT'} {'.'.join(map(str, version()))}"


def has_layer(method: str) -> bool:
    """Whether networks have `add_<method>`."""
    return hasattr(trt.INetworkDefinition, f"add_{method}")


def normalization_layer() -> str:
    return "normalization_v2" if has_layer("normalization_v2") else "normalization"


def describe_plan(header: bytes) -> tuple[str, str] | None:
    """The back end and release that wrote a plan, from its first 28 bytes. None if it is no plan."""
    owner = {b"ftrt": "tensorrt", b"vtrt": "rtx"}.get(header[:4])
    product = "TensorRT-RTX" if owner == "rtx" else "TensorRT"
    return (owner, f"{product} {'.'.join(map(str, header[24:28]))}") if owner else None


def plan_refusal(header: bytes, strict: bool) -> str | None:
    """Why a plan from another TensorRT can't load. Unless `strict`, one that may be version-compatible passes."""
    owner, built_by = describe_plan(header) or ("", "")
    if owner == name() and (built_by == release() or not (strict or is_rtx())):
        return None
    switch = f"set TRTDSL_BACKEND={owner}" if owner != name() else "install that release"
    return f"was built by {built_by}, but this is {release()}; build it again, or {switch}"


def other_gpu_advice() -> str:
    """What to do when a plan is refused on this GPU."""
    return "for this GPU install trtdsl's [tensorrt] extra and build again" if is_rtx() else "build it again here"


def compute_capabilities() -> dict[str, Any]:
    """The GPUs that RTX can be told to build for, under names such as "sm89" and "current"."""
    return {name.lower(): value for name, value in trt.ComputeCapability.__members__.items() if name != "NONE"}


def targets_of(config: Any) -> tuple[Any, ...]:
    """The GPUs that a builder config names. None are named for the default ones, or on standard TensorRT."""
    return tuple(map(config.get_compute_capability, range(config.num_compute_capabilities))) if is_rtx() else ()


def int8_refusal() -> str | None:
    """Why this release can't build INT8 convolutions, if it can't."""
    old = is_rtx() and version() < (1, 7)
    return (
        f"{release()} can't build INT8 convolutions; use TensorRT-RTX 1.7, the [tensorrt] extra or fp16"
        if old
        else None
    )


def dla_refusal() -> str | None:
    """Why this release can't put a strongly typed network on a DLA, if it can't."""
    old = version() < (11, 4)
    return (
        f"{release()} can't run strongly typed networks on a DLA; use TensorRT 11.4 or later, or the GPU"
        if old
        else None
    )


def has_sound_deconvolution() -> bool:
    """RTX's layer has no bf16, can skip rows when grouped, and crashes when a value for each sample is fused to it."""
    return not is_rtx()


def pools_long_windows() -> bool:
    """An RTX engine that pooled over 317 and 320 elements along an axis made an illegal memory access."""
    return not is_rtx()


def fuses_soundly() -> bool:
    """RTX gets some epilogues, concatenations and reductions wrong; see `passes.workarounds`."""
    return not is_rtx()


def can_capture(context: Any, stream: int) -> bool:
    """Whether a CUDA graph may be recorded. Only RTX says so beforehand."""
    return not is_rtx() or bool(context.is_stream_capturable(stream))


def plan_size(header: bytes) -> int:
    """The length that an RTX plan's header gives for the whole plan. 0 for a standard plan, which TensorRT checks."""
    return int.from_bytes(header[16:24], "little") if header.startswith(b"vtrt") else 0


def refit_refusal() -> str | None:
    """Why this release can't build refittable engines here, if it can't."""
    if is_rtx() and version() >= (1, 5) and cuda.check(cuda.driver().cuDriverGetVersion()) <= 13000:
        # The kernels that rearrange weights are PTX from a later CUDA, which such a driver can't compile.
        return f"refit on {release()} needs a driver newer than CUDA 13.0's; update it, or use TensorRT-RTX 1.4"
    return None
