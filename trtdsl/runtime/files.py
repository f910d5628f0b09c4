"""Engines on disk: a plain plan with JSON beside it, or one zip bundle for an engine that is split at custom nodes."""

import contextlib
import dataclasses
import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from .. import backend
from ..core import storage
from ..errors import EngineError
from .serialized import FORMAT, SerializedEngine, Stage, check_version

_DAMAGED = (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile)


def sidecar(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _zip(file: BinaryIO, plans: list[bytes], data: Any) -> None:
    with zipfile.ZipFile(file, "w") as bundle:
        bundle.writestr("engine.json", json.dumps(data))
        for index, plan in enumerate(plans):
            bundle.writestr(f"{index}.plan", plan)


def _unzip(content: bytes) -> tuple[list[bytes], Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as bundle:
        count = sum(name.endswith(".plan") for name in bundle.namelist())
        return [bundle.read(f"{index}.plan") for index in range(count)], json.loads(bundle.read("engine.json"))


def pack_plans(plans: list[bytes], stages: list[Stage]) -> bytes:
    _zip(file := io.BytesIO(), plans, [dataclasses.asdict(stage) for stage in stages])
    return file.getvalue()


def unpack_plans(content: bytes) -> tuple[list[bytes], list[Stage]]:
    plans, stages = _unzip(content)
    return plans, [Stage(**stage) for stage in stages]


def save(serialized: SerializedEngine, path: Path) -> None:
    try:
        if path.is_dir():
            raise EngineError(f"can't write {path}: it is a folder")
        if serialized.is_bundle or serialized.inputs is None:
            with storage.replacing(path) as file:
                _zip(file, serialized.plans, serialized.to_json()) if serialized.is_bundle else file.write(
                    serialized.plans[0]
                )
            if _entries(path):
                sidecar(path).unlink()
        else:
            _save_pair(serialized, path)
    except OSError as error:
        raise EngineError(f"can't write {path}: {error.strerror}") from None
    except (TypeError, ValueError) as error:
        raise EngineError(f"an engine's notes must be JSON: {error}") from None


def _entries(path: Path) -> list[Any]:
    """The metadata that lies beside a plan now, if it is ours and whole."""
    with contextlib.suppress(OSError, *_DAMAGED):
        data = json.loads(sidecar(path).read_bytes())
        if data["format"] == FORMAT:
            return [*data.pop("earlier", []), data]
    return []


def _save_pair(serialized: SerializedEngine, path: Path) -> None:
    """Two files can't be replaced in one step, so in between the metadata describes both the old plan and the new."""
    plan = serialized.plans[0]
    data = serialized.to_json() | {"checksum": storage.digest(plan), "size": len(plan)}

    def describe(content: Any) -> None:
        with storage.replacing(sidecar(path)) as file:
            file.write(json.dumps(content, indent=1).encode())

    with storage.replacing(path) as file:
        file.write(plan)
        describe(data | {"earlier": _entries(path)})
    describe(data)


def read(path: Path) -> SerializedEngine:
    """The engine in a file, whichever TensorRT built it."""
    try:
        content = path.read_bytes()
        if content.startswith(b"PK"):
            plans, data = _unzip(content)
            return SerializedEngine.from_json(data, plans)
        _check_whole(content)
        return _described(content, path)
    except OSError as error:
        raise EngineError(f"can't read {error.filename}: {error.strerror}") from None
    except EngineError as error:
        raise EngineError(f"can't load {path}: {error}") from None
    except _DAMAGED:
        raise EngineError(
            f"can't load {path}: it is cut off or damaged, or is a zip file but no engine bundle"
        ) from None


def _check_whole(plan: bytes) -> None:
    found = backend.describe_plan(plan[:28])
    if found is None:
        what = "empty" if not plan else "a Git LFS pointer" if plan.startswith(b"version http") else "no TensorRT plan"
        raise EngineError(f"it is {what}")
    if len(plan) < 28 or len(plan) < backend.plan_size(plan):
        raise EngineError(f"it is cut off after {len(plan)} bytes; copy or build it again")


def _described(plan: bytes, path: Path) -> SerializedEngine:
    if not sidecar(path).exists():
        return SerializedEngine([plan])
    try:
        data = json.loads(sidecar(path).read_bytes())
        if not isinstance(data, dict) or data.get("format") != FORMAT:  # another tool's file
            return SerializedEngine([plan])
        check_version(data)
        checksum = storage.digest(plan)
        for entry in [data, *data.get("earlier", [])]:
            if entry["checksum"] == checksum:
                return SerializedEngine.from_json(entry, [plan])
    except _DAMAGED:
        raise EngineError(f"{sidecar(path).name} is damaged; build again, or delete it to load the bare plan") from None
    warnings.warn(f"{sidecar(path)} describes another plan than {path.name}, and is ignored", stacklevel=4)
    return SerializedEngine([plan])


def check_release(plan: bytes, name: str, strict: bool) -> None:
    if reason := backend.plan_refusal(plan[:28], strict):
        raise EngineError(f"{name} {reason}")
