"""Engines on disk: a plain plan with JSON beside it, or one zip bundle for an engine that is split at custom nodes."""

import contextlib
import dataclasses
import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from .. import backend, storage
from ..errors import EngineError
from .blueprint import FORMAT, Blueprint, Step, check_version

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


def pack_plans(plans: list[bytes], steps: list[Step]) -> bytes:
    _zip(file := io.BytesIO(), plans, [dataclasses.asdict(step) for step in steps])
    return file.getvalue()


def unpack_plans(content: bytes) -> tuple[list[bytes], list[Step]]:
    plans, steps = _unzip(content)
    return plans, [Step(**step) for step in steps]


def save(blueprint: Blueprint, path: Path) -> None:
    try:
        if path.is_dir():
            raise EngineError(f"can't write {path}: it is a folder")
        if blueprint.is_bundle or blueprint.inputs is None:
            with storage.replacing(path) as file:
                _zip(file, blueprint.plans, blueprint.to_json()) if blueprint.is_bundle else file.write(
                    blueprint.plans[0]
                )
            if _entries(path):
                sidecar(path).unlink()
        else:
            _save_pair(blueprint, path)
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


def _save_pair(blueprint: Blueprint, path: Path) -> None:
    """Two files can't be replaced in one step, so in between the metadata describes both the old plan and the new."""
    plan = blueprint.plans[0]
    data = blueprint.to_json() | {"checksum": storage.digest(plan), "size": len(plan)}

    def describe(content: Any) -> None:
        with storage.replacing(sidecar(path)) as file:
            file.write(json.dumps(content, indent=1).encode())

    with storage.replacing(path) as file:
        file.write(plan)
        describe(data | {"earlier": _entries(path)})
    describe(data)


def read(path: Path) -> Blueprint:
    """The engine in a file, whichever TensorRT built it."""
    try:
        content = path.read_bytes()
        if content.startswith(b"PK"):
            plans, data = _unzip(content)
            return Blueprint.from_json(data, plans)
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


def _described(plan: bytes, path: Path) -> Blueprint:
    if not sidecar(path).exists():
        return Blueprint([plan])
    try:
        data = json.loads(sidecar(path).read_bytes())
        if not isinstance(data, dict) or data.get("format") != FORMAT:  # another tool's file
            return Blueprint([plan])
        check_version(data)
        checksum = storage.digest(plan)
        for entry in [data, *data.get("earlier", [])]:
            if entry["checksum"] == checksum:
                return Blueprint.from_json(entry, [plan])
    except _DAMAGED:
        raise EngineError(f"{sidecar(path).name} is damaged; build again, or delete it to load the bare plan") from None
    warnings.warn(f"{sidecar(path)} describes another plan than {path.name}, and is ignored", stacklevel=4)
    return Blueprint([plan])


def check_release(plan: bytes, name: str, strict: bool) -> None:
    """Refuses a plan from another TensorRT. Unless `strict`, one that may be version-compatible passes."""
    owner, release = backend.describe_plan(plan[:28]) or ("", "")
    if owner != backend.name() or (release != backend.release() and (strict or backend.is_rtx())):
        switch = f"set TRTDSL_BACKEND={owner}" if owner != backend.name() else "install that release"
        raise EngineError(
            f"{name} was built by {release}, but this is {backend.release()}; build it again, or {switch}"
        )
