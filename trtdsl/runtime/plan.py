"""`Plan`: a serialized engine, loaded onto one GPU."""

import dataclasses
import re
import weakref
from collections.abc import Mapping
from typing import Any

from .. import backend, cuda
from ..backend import layers, messages, trt
from ..backend.datatypes import from_trt
from ..core import storage
from ..core.signature import Dim, Input, Output
from ..errors import DeviceError, EngineError, Error, PluginError, ShapeError, UnsupportedError
from ..plugins import failures
from . import files
from .serialized import SerializedEngine


def _empty(cache: Any, engine: Any) -> None:
    """Frees what RTX keeps in a cache for each shape. The engine is only passed so that it is still there."""
    cache.reset()


class _Compiler:
    """How RTX compiles a plan's kernels. It does so as contexts are made, and we keep them in the cache."""

    def __init__(self, engine: Any, key: str, specializing: bool, kernels: bytes | None) -> None:
        self.config, self._key = engine.create_runtime_config(), storage.digest(key, specializing)
        self.config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        strategies = trt.DynamicShapesKernelSpecializationStrategy
        self.config.dynamic_shapes_kernel_specialization_strategy = (
            strategies.EAGER if specializing else strategies.NONE
        )
        self._cache, self.stored = self.config.create_runtime_cache(), kernels or storage.recall(self._key) or b""
        if self.stored:
            self._cache.deserialize(self.stored)
        self.config.set_runtime_cache(self._cache)
        weakref.finalize(self, _empty, self._cache, engine).atexit = False

    def keep_kernels(self) -> None:
        compiled = self._cache.serialize()
        if compiled and compiled.nbytes != len(self.stored):
            self.stored = bytes(compiled)
            storage.remember(self._key, self.stored)


class Context:
    """An IExecutionContext, with what has to outlive it."""

    def __init__(self, plan: "Plan", raw: Any, compiler: _Compiler | None, specializing: bool) -> None:
        self.raw, self.plan, self._compiler = raw, plan, compiler
        self._specializing, self._has_run = specializing, False
        self.shapes: Mapping[str, tuple[int, ...]] | None = None
        self._scratch_size: int | None = None

    def __del__(self) -> None:
        self.raw = None

    def set_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        messages.take_errors()
        self.shapes = self._scratch_size = None
        for name, shape in shapes.items():
            if not self.raw.set_input_shape(name, shape):
                raise ShapeError(f"TensorRT refuses the shape {shape} for {name}: {messages.take_errors()}")
        self.shapes = shapes

    def lay_out(self) -> int:
        """Places the activations for these shapes, and gives their bytes. As placed for smaller ones, they overlap."""
        if self._scratch_size is None:
            self._scratch_size = int(self.raw.update_device_memory_size_for_shapes())
        return self._scratch_size

    def note_run(self) -> None:
        """Caches the kernels, if this run may have compiled some."""
        if self._compiler and (self._specializing or not self._has_run):
            self._compiler.keep_kernels()
        self._has_run = True


class Plan:
    """One ICudaEngine."""

    def __init__(self, content: bytes, device: cuda.Device, serialized: SerializedEngine) -> None:
        messages.take_errors()
        self._runtimes = _runtimes(serialized)
        self.raw = self._runtimes[-1].deserialize_cuda_engine(content)
        if self.raw is None:
            failures.raise_pending()
            raise _refusal(content, device, serialized, messages.take_errors())
        names = [self.raw.get_tensor_name(index) for index in range(self.raw.num_io_tensors)]
        self.inputs = [name for name in names if self.raw.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {name: from_trt(self.raw.get_tensor_dtype(name)) for name in names}
        self.aliases: dict[str, str | None] = {}  # the input whose memory an output is, as a KV cache's is
        if backend.has_layer("kv_cache_update"):
            self.aliases = {name: self.raw.get_aliased_input_tensor(name) for name in self.outputs}
        self.device, self.key = device, storage.digest("kernels", content, str(device))
        self._compilers: dict[bool, _Compiler] = {}  # by whether they specialise
        self._kernels: dict[bool, bytes] = {}  # those of the compilers before, in case there is no cache

    def _compiler(self, specializing: bool) -> _Compiler:
        if specializing not in self._compilers:
            kernels = self._kernels.pop(specializing, None)
            self._compilers[specializing] = _Compiler(self.raw, self.key, specializing, kernels)
        return self._compilers[specializing]

    def forget_shapes(self) -> None:
        """Later contexts get the kernels, but not what RTX has noted for each shape beside them."""
        self._kernels |= {specializing: compiler.stored for specializing, compiler in self._compilers.items()}
        self._compilers.clear()

    def new_context(self, profile: int, stream: int, specializing: bool) -> Context:
        for name in self.dtypes:
            plain = self.raw.get_tensor_format(name) == trt.TensorFormat.LINEAR or name.endswith(layers.CHANNELS_LAST)
            if not plain or self.raw.get_tensor_location(name) != trt.TensorLocation.DEVICE:
                raise UnsupportedError(
                    f"{name} is a shape tensor or has a packed format; run this plan with engine.raw"
                )
        compiler = self._compiler(specializing) if backend.compiles_just_in_time() else None
        config = compiler.config if compiler else trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = Context(self, self.raw.create_execution_context(config), compiler, specializing)
        if context.raw is None or (profile and not context.raw.set_optimization_profile_async(profile, stream)):
            raise EngineError(f"TensorRT can't prepare this engine to run: {messages.take_errors()}")
        cuda.check(cuda.driver().cuStreamSynchronize(stream))
        return context

    def any_shape(self, name: str, profile: int) -> tuple[int, ...]:
        """A valid shape for an input."""
        shape = tuple(self.raw.get_tensor_shape(name))
        return tuple(self.raw.get_tensor_profile_shape(name, profile)[0]) if -1 in shape else shape


def _runtimes(serialized: SerializedEngine) -> list[Any]:
    """The last one loads the plan. A lean runtime needs its parent to outlive it."""
    if reason := backend.driver_refusal():  # the bindings would wrap a null runtime, and crash on its first use
        raise DeviceError(reason)
    runtimes = [trt.Runtime(messages.logger())]
    if serialized.lean_runtime:
        runtimes.append(runtimes[0].load_runtime(serialized.lean_runtime))
        if runtimes[-1] is None:
            raise EngineError(f"{serialized.lean_runtime} is no lean runtime of TensorRT's: {messages.take_errors()}")
    if serialized.allow_code and backend.has_host_code():
        runtimes[-1].engine_host_code_allowed = True
    if serialized.dla_core is not None:
        runtimes[-1].DLA_core = serialized.dla_core
    return runtimes


def _refusal(content: bytes, device: cuda.Device, serialized: SerializedEngine, errors: str) -> Error:
    if re.search("host ?code", errors, re.IGNORECASE) and not serialized.allow_code:
        return EngineError(f"this plan holds code for the CPU; pass allow_code=True if you trust the file\n{errors}")
    files.check_release(content, "this plan", strict=not serialized.lean_runtime)
    if "plugin" in errors.lower():
        return PluginError(
            f"this plan needs a plugin that isn't registered; call td.load_plugins(path) first: {errors}"
        )
    if not any(
        word in errors.lower() for word in ("compute capab", "incompatible device", "architecture", " sm", "gpu")
    ):
        return EngineError(f"{backend.release()} can't load this plan on {device}: {errors}")
    advice, target = backend.other_gpu_advice(device.capability), serialized.target
    return DeviceError(f"{backend.release()} won't run this plan, built for {target}, on {device}; {advice}\n{errors}")


def described(serialized: SerializedEngine, plan: Plan) -> SerializedEngine:
    """A bare plan with the inputs, outputs and profiles that the plan itself declares."""
    raw = plan.raw
    profiles: list[list[Dim]] = [[] for _ in range(raw.num_optimization_profiles)]
    inputs = []
    for name in plan.inputs:
        shape: list[Any] = list(raw.get_tensor_shape(name))
        for axis in (axis for axis, size in enumerate(shape) if size < 0):
            dims = [
                Dim(f"{name}_{axis}", *(s[axis] for s in raw.get_tensor_profile_shape(name, i)))
                for i in range(len(profiles))
            ]
            shape[axis] = Dim(dims[0].name, min(dim.min for dim in dims), dims[0].opt, max(dim.max for dim in dims))
            for profile, dim in zip(profiles, dims):
                profile.append(dim)
        inputs.append(Input(name, shape, plan.dtypes[name]))
    outputs = [
        Output(n, tuple(s if s >= 0 else "?" for s in raw.get_tensor_shape(n)), plan.dtypes[n]) for n in plan.outputs
    ]
    form = plan.outputs[0] if len(outputs) == 1 else ["tuple", [], plan.outputs]
    return dataclasses.replace(serialized, inputs=inputs, outputs=outputs, form=form, profiles=profiles)
