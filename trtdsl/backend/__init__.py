"""Which TensorRT is loaded, and what it can do. Other modules ask for abilities, never for a name or version."""

import functools
from typing import Any

from .. import cuda
from ..core.dtypes import DType, bfloat16, bool_, uint8
from ..errors import DeviceError
from . import installation


@functools.cache
def name() -> str:
    """Either "tensorrt" or "rtx"."""
    return installation.choose()


@functools.cache
def _module() -> Any:
    return installation.load(name())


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


def graphs_share_contexts() -> bool:
    """Whether a CUDA graph stays right as its context moves on to other shapes. NVIDIA promises that of neither."""
    return is_rtx()


def usual_graphs() -> int:
    """How many CUDA graphs an engine keeps. They are fewer where each needs a context of its own."""
    return 512 if graphs_share_contexts() else 32


def has_plugins() -> bool:
    return has_layer("plugin_v3")


def plugins_take(dtype: DType) -> bool:
    """NVIDIA's headers exclude two types from a plugin's inputs and outputs."""
    return has_plugins() and dtype not in (uint8, bool_)


def can_free_plugins() -> bool:
    """The bindings of 10.3 drop a reference too many as they destroy a plugin that Python owns, and crash."""
    return is_rtx() or version() >= (10, 4)


def has_host_code() -> bool:
    """Whether a plan can hold a lean runtime or plugin libraries, or be loaded by a lean runtime."""
    return not is_rtx()


def keeps_layer_names() -> bool:
    """Whether a plan says which layers were fused into each kernel, without being asked for details."""
    return is_rtx()


def version() -> tuple[int, ...]:
    return installation.version_of(_module())


def release() -> str:
    return f"{installation.PRODUCTS[name()]} {'.'.join(map(str, version()))}"


def release_warning() -> str | None:
    return installation.too_new(name(), version())


def driver_refusal() -> str | None:
    return installation.driver_refusal(name())


def new_builder(logger: Any) -> Any:
    if not is_rtx() and (reason := cuda.unavailable()):
        raise DeviceError(
            f"standard TensorRT makes networks only on a GPU, but {reason}; TensorRT-RTX needs none: "
            f"set TRTDSL_BACKEND=rtx, and if it is missing, run: {installation.pip_command('rtx')}"
        )
    if not is_rtx() and (reason := driver_refusal()):
        raise DeviceError(reason)
    return trt.Builder(logger)


def has_layer(method: str) -> bool:
    """Whether networks have `add_<method>`."""
    return hasattr(trt.INetworkDefinition, f"add_{method}")


def normalization_layer() -> str:
    return "normalization_v2" if has_layer("normalization_v2") else "normalization"


def describe_plan(header: bytes) -> tuple[str, str] | None:
    """The back end and release that wrote a plan, from its first 28 bytes. None if it is no plan."""
    owner = {b"ftrt": "tensorrt", b"vtrt": "rtx"}.get(header[:4])
    return (owner, f"{installation.PRODUCTS[owner]} {'.'.join(map(str, header[24:28]))}") if owner else None


def plan_refusal(header: bytes, strict: bool) -> str | None:
    """Why a plan from another TensorRT can't load. Unless `strict`, one that may be version-compatible passes."""
    owner, built_by = describe_plan(header) or ("", "")
    if owner == name() and (tuple(header[24:28])[: len(version())] == version() or not (strict or is_rtx())):
        return None
    switch = f"set TRTDSL_BACKEND={owner}" if owner != name() else "install that release"
    if owner == name() and has_host_code():
        switch += ". If it is version-compatible, pass td.load that release's lean_runtime, or else allow_code=True"
    return f"was built by {built_by}, but this is {release()}; build it again, or {switch}"


def other_gpu_advice(capability: int) -> str:
    """What to do when a plan is refused on a GPU."""
    target = f"sm{capability}"
    if not is_rtx():
        return "build it again here"
    if target in compute_capabilities():
        return f'build it again with targets="{target}", or --target {target}'
    if capability < 70:
        return "no TensorRT that trtdsl supports runs on a GPU older than Volta"
    volta = capability < 75  # 10.4 is the last release for it
    standard = installation.pip_command("tensorrt", ">=10.3,<10.5" * volta, cuda_12=volta)
    advice = f"use standard TensorRT, as the [tensorrt] extra does, and build again: {standard}"
    if capability == 90 and version() >= (1, 7):
        older = installation.pip_command("rtx", "==1.6.1.120")
        return f"use TensorRT-RTX 1.6, which runs on it, and build again: {older}\nOr {advice}"
    return advice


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


def has_sound_deconvolution(dtype: DType) -> bool:
    """Neither has it in bf16. RTX's can skip rows when grouped, and crashes when a value for each sample is fused."""
    return not is_rtx() and dtype != bfloat16


def pools_long_windows() -> bool:
    """RTX makes an illegal memory access on a window that is more than 256 elements wide."""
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
    if is_rtx() and version() >= (1, 5) and cuda.driver_version() <= 13000:
        # The kernels that rearrange weights are PTX from a later CUDA, which such a driver can't compile.
        return f"refit on {release()} needs a driver newer than CUDA 13.0's; update it, or use TensorRT-RTX 1.4"
    return None
