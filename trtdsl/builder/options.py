"""`BuildOptions`, checked against what this TensorRT and GPU can do, and applied to a builder config."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from .. import backend, cuda
from ..backend import trt
from ..core.signature import UNBOUNDED, Dim, Input, dims_of
from ..errors import ArgumentError, DeviceError, UnsupportedError
from ..graph import Trace

_MOST_BATCHES = 64  # a whole data set would fill the memory, and take hours to simulate
_NEEDS = {"fp8": (89, "int8 or fp16"), "bf16": (80, "fp16")}  # the compute capability, and what to use below it
_STANDARD_ONLY = {
    "hardware_compatibility": "RTX plans already run on several GPUs; choose them with targets=",
    "version_compatible": "RTX plans never cross releases; install the [tensorrt] extra",
    "dla_core": "RTX has no DLA support; build on a Jetson, with JetPack's own TensorRT",
}


class BuildKeywords(TypedDict, total=False):
    """The fields of `BuildOptions`, for type checkers."""

    workspace: int | str | None
    optimization_level: int | None
    profiles: Sequence[Sequence[Dim] | Dim]
    refittable: bool
    targets: Sequence[str]
    hardware_compatibility: str | None
    version_compatible: bool
    dla_core: int | None
    gpu_fallback: bool
    configure: Callable[[Any], Any] | None
    tune: bool
    kernels: bool
    check: bool | Iterable[Any]
    store_expected: bool
    cache: bool
    progress: bool | None
    device: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """The options of `Network.build`, to pass in place of its keyword arguments. docs/building.md describes each."""

    workspace: int | str | None = None
    optimization_level: int | None = None
    profiles: Sequence[Sequence[Dim] | Dim] = ()
    refittable: bool = False
    targets: Sequence[str] = ()
    hardware_compatibility: str | None = None
    version_compatible: bool = False
    dla_core: int | None = None
    gpu_fallback: bool = True
    configure: Callable[[Any], Any] | None = None
    tune: bool = False
    check: bool | Iterable[Any] = True
    store_expected: bool = False
    cache: bool = True
    progress: bool | None = None
    device: int = 0
    kernels: bool = False

    def changed(self, given: Mapping[str, Any]) -> "BuildOptions":
        """These options with some replaced, and with `targets`, `workspace` and `check` in one spelling."""
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := set(given) - set(names):
            raise ArgumentError(f"there is no build option {min(unknown)!r}; the options are {', '.join(names)}")
        new = dataclasses.replace(self, **given)
        targets = [str(name).lower() for name in ([new.targets] if isinstance(new.targets, str) else new.targets or ())]
        return dataclasses.replace(
            new, targets=tuple(dict.fromkeys(targets)), workspace=_bytes(new.workspace), check=_batches(new.check)
        )

    def validate(self, trace: Trace) -> None:
        """Refuses what would fail in the build, or give an engine that can't run."""
        if self.optimization_level not in (None, *range(6)):
            raise ArgumentError(f"optimization_level goes from 0 to 5, but got {self.optimization_level!r}")
        precisions = trace.precisions
        if "int8" in precisions and trace.quantized and (reason := backend.int8_refusal()):
            raise UnsupportedError(reason)
        if self.kernels:
            self._check_kernels()
        if backend.compiles_just_in_time():
            self._check_rtx()
        else:
            self._check_standard(trace.graph.builder)
        local = [cuda.device(self.device).capability] if self.needs_gpu() else []
        capabilities = local + [int(name[2:]) for name in self.targets if name != "current"]
        for precision, (least, instead) in _NEEDS.items():
            if precision in precisions and (oldest := min(capabilities, default=least)) < least:
                raise UnsupportedError(
                    f"{precision.upper()} needs sm{least} or later, but this build is for sm{oldest}; use {instead}"
                )

    def needs_gpu(self) -> bool:
        """Whether the plan is made for the local GPU."""
        return not backend.compiles_just_in_time() or "current" in self.targets

    def _check_kernels(self) -> None:
        others = {"targets": set(self.targets) - {"current"}, "dla_core": self.dla_core is not None}
        others |= {name: getattr(self, name) for name in ("refittable", "hardware_compatibility", "version_compatible")}
        if clashes := [name for name, value in others.items() if value]:
            why = "they are chosen for the local GPU, and hold their own weights"
            raise ArgumentError(f"kernels=True can't be combined with {clashes[0]}, since {why}; leave one of them out")
        if reason := cuda.unavailable():
            raise DeviceError(f"kernels=True needs a GPU at build time, but {reason}; leave it out, or build on a GPU")
        if (device := cuda.device(self.device)).capability < 80:
            raise UnsupportedError(f"kernels=True needs sm80 or later, but this is {device}; leave it out")

    def _check_rtx(self) -> None:
        for name, advice in _STANDARD_ONLY.items():
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise UnsupportedError(f"{name} needs standard TensorRT: {advice}")
        known = backend.compute_capabilities()
        if unknown := set(self.targets) - set(known):
            raise UnsupportedError(f"{backend.release()} has no target {min(unknown)!r}; use {', '.join(known)}")
        if "current" in self.targets and len(self.targets) > 1:
            raise ArgumentError("the target 'current' can't be combined with others")
        wishes = {"targets='current'": "current" in self.targets, "refittable": self.refittable, "tune": self.tune}
        for wish, wanted in wishes.items():
            if wanted and (reason := cuda.unavailable()):
                raise DeviceError(f"{wish} needs a GPU at build time, but {reason}; leave it out, or build on a GPU")
        if self.refittable and (reason := backend.refit_refusal()):
            raise UnsupportedError(reason)

    def _check_standard(self, builder: Any) -> None:
        if self.targets not in ((), ("current",)):
            raise UnsupportedError(
                "standard TensorRT builds for the local GPU; widen that with hardware_compatibility="
            )
        levels = [name.lower() for name in trt.HardwareCompatibilityLevel.__members__]
        if self.hardware_compatibility not in (None, *levels):
            raise UnsupportedError(f"{backend.release()} takes these for hardware_compatibility: {', '.join(levels)}")
        if self.dla_core is not None and (reason := backend.dla_refusal()):
            raise UnsupportedError(reason)
        if self.dla_core is not None and not 0 <= self.dla_core < builder.num_DLA_cores:
            raise UnsupportedError(
                f"this device has {builder.num_DLA_cores} DLA cores; leave dla_core out to use the GPU"
            )

    def ranges(self, inputs: Sequence[Input]) -> list[list[Dim]]:
        """Every Dim's range in each of the `profiles`, or in the one that the inputs declare."""
        declared = {dim.name: dim for dim in dims_of(inputs)}
        profiles = [[profile] if isinstance(profile, Dim) else list(profile) for profile in self.profiles] or [[]]
        for dim in (dim for profile in profiles for dim in profile):
            whole = declared.get(dim.name) if isinstance(dim, Dim) else None
            if whole is None or dim.min < whole.min or dim.max > whole.max:
                raise ArgumentError(f"a profile holds {dim!r}, which lies within none of {list(declared.values())}")
        ranges = [list((declared | {dim.name: dim for dim in profile}).values()) for profile in profiles]
        if unranged := [dim.name for profile in ranges for dim in profile if dim.max == UNBOUNDED]:
            raise ArgumentError(
                f"the axis {unranged[0]!r} has no range; pass td.Input(...) with a td.Dim to td.from_onnx"
            )
        return ranges

    def target(self) -> str:
        """The GPUs that the plan runs on, in words."""
        if self.hardware_compatibility == "ampere_plus":
            return "Ampere and later GPUs"
        if self.needs_gpu():
            device = cuda.device(self.device)
            return (
                f"GPUs of sm{device.capability}"
                if self.hardware_compatibility == "same_compute_capability"
                else str(device)
            )
        return f"GPUs of {', '.join(self.targets)}" if self.targets else "RTX GPUs from Ampere on"

    def key(self) -> tuple[Any, ...]:
        """What decides the plan's bytes."""
        ignored = ("tune", "kernels", "check", "store_expected", "cache", "progress", "device")
        values = [getattr(self, field.name) for field in dataclasses.fields(self) if field.name not in ignored]
        return backend.release(), self.target(), *values

    def apply(self, config: Any) -> None:
        """Sets these options on an IBuilderConfig."""
        config.clear_flag(trt.BuilderFlag.TF32)  # fp32 should mean fp32; `configure` can turn it back on
        if not backend.keeps_layer_names():  # `engine.profile` finds the modules by them
            config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if self.workspace is not None:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, self.workspace)
        if self.optimization_level is not None:
            config.builder_optimization_level = self.optimization_level
        if self.refittable:
            config.set_flag(trt.BuilderFlag.REFIT)
        if self.targets and backend.compiles_just_in_time():
            config.num_compute_capabilities = len(self.targets)
            for index, name in enumerate(self.targets):
                config.set_compute_capability(backend.compute_capabilities()[name], index)
        if self.hardware_compatibility:
            config.hardware_compatibility_level = getattr(
                trt.HardwareCompatibilityLevel, self.hardware_compatibility.upper()
            )
        if self.version_compatible:
            config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
            config.set_flag(trt.BuilderFlag.EXCLUDE_LEAN_RUNTIME)  # so that loading runs no code from the file
        if self.dla_core is not None:
            config.default_device_type, config.DLA_core = trt.DeviceType.DLA, self.dla_core
            if self.gpu_fallback:
                config.set_flag(trt.BuilderFlag.GPU_FALLBACK)


def _batches(check: Any) -> bool | list[Any]:
    if isinstance(check, bool):
        return check
    if isinstance(check, Mapping) or len(getattr(check, "shape", ())):  # one batch, and not its rows
        return [check]
    if not isinstance(check, Iterable) or isinstance(check, str | bytes):
        raise ArgumentError(f"check takes True, False or batches of inputs, but got {check!r}")
    batches = list(itertools.islice(check, _MOST_BATCHES + 1))
    if len(batches) > _MOST_BATCHES:
        raise ArgumentError(f"check takes up to {_MOST_BATCHES} batches; choose a few, as with itertools.islice")
    return batches


def _bytes(size: Any) -> int | None:
    if size is None or (isinstance(size, int) and 0 <= size < 2**63):
        return size
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([KMG]?)(?:i?B)?", str(size).strip(), re.IGNORECASE)
    if not match:
        raise ArgumentError(
            f"workspace must be a number of bytes, or a size such as '512M' or '2GiB', but got {size!r}"
        )
    return int(float(match[1]) * 1024 ** " KMG".index(match[2].upper() or " "))
