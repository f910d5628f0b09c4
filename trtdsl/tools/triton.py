"""`export_triton`: an engine as a model in a Triton Inference Server repository."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import backend
from ..core import writing
from ..core.paths import as_path
from ..core.signature import Dim
from ..errors import ArgumentError, EngineError, UnsupportedError
from ..nn.nms import NonMaximumSuppression
from ..runtime import Engine

_PLAIN_NMS = "pass plain=True to td.nms or to zoo.load, or --plain to the zoo's command"
_TYPES = {
    "float32": "FP32", "float16": "FP16", "bfloat16": "BF16", "int64": "INT64",
    "int32": "INT32", "int8": "INT8", "uint8": "UINT8", "bool": "BOOL",
}  # fmt: skip


def export_triton(
    engine: Engine,
    repository: str | os.PathLike[str],
    name: str,
    *,
    version: int = 1,
    max_queue_delay_microseconds: int = 100,
) -> Path:
    """Writes `<repository>/<name>/config.pbtxt` and `<version>/model.plan`, and returns the model's folder.

    If one Dim leads every input and output, Triton batches requests up to its `max`, and prefers its `opt`.
    """
    if not isinstance(engine, Engine):
        raise ArgumentError(f"export_triton takes an engine from net.build(), but got a {type(engine).__name__}")
    if not isinstance(name, str) or name in ("", ".", "..") or set(name) & set("/\\\0"):
        raise ArgumentError(f"a model's name is also its folder's, so it can't be {name!r}")
    numbers = {"version": (version, 1), "max_queue_delay_microseconds": (max_queue_delay_microseconds, 0)}
    for label, (number, least) in numbers.items():
        if type(number) is not int or not least <= number < 2**63:
            raise ArgumentError(f"{label} must be a whole number of {least} or more, but got {number!r}")
    serialized = engine.serialized
    if serialized.programs:
        raise UnsupportedError(
            "Triton loads one plain plan, but this engine has our own kernels; leave kernels=True out"
        )
    if serialized.is_bundle:
        own = [kernel.name for kernel in serialized.kernels if kernel.name != NonMaximumSuppression.__name__]
        standard = (
            "build it on standard TensorRT, with aot = True or a plugin_library, and no uint8 or bool on the node"
        )
        advice = standard if own else _PLAIN_NMS
        raise UnsupportedError(
            f"this engine is split at the custom node {(own or [serialized.kernels[0].name])[0]}, "
            f"but Triton loads one plain plan; {advice}"
        )
    if any(kernel.name == NonMaximumSuppression.__name__ for kernel in serialized.kernels):
        raise UnsupportedError(f"this engine's NMS is a Python plugin, which Triton can't run; {_PLAIN_NMS}")
    config = _config(engine, name, max_queue_delay_microseconds)
    folder = as_path(repository) / name
    # The plan first: a server that polls the repository acts on the config.
    files = {folder / str(version) / "model.plan": serialized.plans[0], folder / "config.pbtxt": config.encode()}
    for path in files:  # or a new plan could be left under an old config
        with writing.failing_as(EngineError, path):
            writing.check_writable(path)
    for path, content in files.items():
        writing.write(path, content, EngineError)
    owner, release = backend.describe_plan(serialized.plans[0][:28]) or ("", "")
    if owner != "tensorrt":
        warnings.warn(
            f"Triton needs a standard TensorRT plan, but this one is from {release}; "
            "build it again with the TensorRT release of your Triton container",
            stacklevel=2,
        )
    if needs := [*(kernel.name for kernel in serialized.kernels), *(plugin["name"] for plugin in serialized.plugins)]:
        warnings.warn(
            f"Triton runs no Python plugins, so {', '.join(dict.fromkeys(needs))} must be built with aot = True, "
            "or come from a library that is named in --backend-config=tensorrt,plugins=...",
            stacklevel=2,
        )
    return folder


def _quoted(text: str) -> str:
    """A protobuf string. Any byte that could end it, or the line, is written in octal."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in data) + '"'


def _batch(engine: Engine) -> Dim | None:
    """The Dim along which requests can be joined, with the range that the profiles cover."""
    shapes = [[str(size) for size in spec.shape] for specs in (engine.inputs, engine.outputs) for spec in specs]
    dim = engine.inputs[0].shape[0] if engine.inputs and engine.inputs[0].shape else None
    if not isinstance(dim, Dim) or any(shape[:1] != [dim.name] or dim.name in shape[1:] for shape in shapes):
        return None
    profiles = [{d.name: d for d in profile} for profile in engine.serialized.profiles] or [{dim.name: dim}]
    most = max(profile[dim.name].max for profile in profiles)
    if any(_reach(profile, profiles, dim.name) < most for profile in profiles):
        return None
    return Dim(dim.name, 0, profiles[0][dim.name].opt, most)


def _reach(request: dict[str, Dim], profiles: list[dict[str, Dim]], batch: str) -> int:
    """How many requests with this profile's other sizes can be joined, such that every smaller number can be too."""
    others, reach = [dim for name, dim in request.items() if name != batch], 0
    for profile in sorted(profiles, key=lambda profile: profile[batch].min):
        holds = all(profile[dim.name].min <= dim.min and dim.max <= profile[dim.name].max for dim in others)
        if holds and profile[batch].min <= reach + 1:
            reach = max(reach, profile[batch].max)
    return reach


def _port(side: str, spec: Any, shape: Sequence[Any], batched: bool) -> str:
    if spec.dtype.name not in _TYPES:
        raise UnsupportedError(f"Triton has no type for {spec.name!r}, which is {spec.dtype.name}; cast it")
    if not shape and not batched:
        raise UnsupportedError(f"Triton takes no scalars, but {spec.name!r} is one; give it an axis of size 1")
    sizes = ", ".join(str(size) if isinstance(size, int) else "-1" for size in shape or [1])
    fields = [f"name: {_quoted(spec.name)}", f"data_type: TYPE_{_TYPES[spec.dtype.name]}", f"dims: [ {sizes} ]"]
    return _block(side, fields if shape else [*fields, "reshape { shape: [ ] }"])  # `dims` can't be empty


def _block(name: str, fields: Sequence[str]) -> str:
    return "\n".join([f"{name} {{", *(f"  {field}" for field in fields), "}"])


def _config(engine: Engine, name: str, delay: int) -> str:
    batch = _batch(engine)
    lines = [f"name: {_quoted(name)}", 'platform: "tensorrt_plan"', f"max_batch_size: {batch.max if batch else 0}"]
    for side, specs in ("input", engine.inputs), ("output", engine.outputs):
        lines += [_port(side, spec, spec.shape[1:] if batch else spec.shape, bool(batch)) for spec in specs]
    if batch:
        fields = [f"preferred_batch_size: [ {max(batch.opt, 1)} ]", f"max_queue_delay_microseconds: {delay}"]
        lines.append(_block("dynamic_batching", fields))
    if (count := len(engine.serialized.profiles)) > 1:
        lines.append(_block("instance_group", ["kind: KIND_GPU", *(f'profile: "{i}"' for i in range(count))]))
    return "\n".join(lines) + "\n"
