"""Engines on disk: a plain plan with JSON beside it, or one zip bundle for an engine that is split at custom nodes."""

import contextlib
import dataclasses
import io
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from .. import backend
from ..core import storage, writing
from ..core.paths import PathLike, as_path
from ..errors import EngineError
from ..plugins.program import Program
from .serialized import FORMAT, SerializedEngine, Stage, check_version

SUFFIXES = (".plan", ".engine", ".trt")
_DAMAGED = (ValueError, LookupError, TypeError, EOFError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error)
_OURS = re.compile(rb'"format"\s*:\s*"%s"' % FORMAT.encode())  # it finds even metadata that is cut off


def sidecar(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _sidecars(path: Path) -> list[Path]:
    """Where a plan's metadata may lie: beside the file itself, then beside each link that leads to it."""
    names = [path]
    while names[0].is_symlink():
        names.insert(0, names[0].parent / names[0].readlink())
    return list(map(sidecar, names))


def _is_ours(beside: Path) -> bool:
    return beside.is_file() and _OURS.search(beside.read_bytes()) is not None


def is_engine(path: Path) -> bool:
    """Whether a file begins as a plan or is a bundle. torch's files are zips too."""
    with contextlib.suppress(OSError, *_DAMAGED), path.open("rb") as file:
        head = file.read(28)
        file.seek(_ultralytics_start(head))
        return bool(backend.describe_plan(file.read(28))) or "engine.json" in zipfile.ZipFile(file).namelist()
    return False


def _ultralytics_start(content: bytes) -> int:
    """Where the plan starts behind Ultralytics' header, which is a length and then JSON. 0 if there is none."""
    length = int.from_bytes(content[:4], "little")
    return 4 + length if content[4:6] in (b'{"', b"{}") and length < 2**24 else 0


def _from_ultralytics(content: bytes, start: int) -> SerializedEngine:
    try:
        metadata = json.loads(content[4:start])
    except ValueError:
        raise EngineError("its Ultralytics header is cut off or damaged; copy or export it again") from None
    _check_whole(content[start:] or content)
    return SerializedEngine([content[start:]], notes={"ultralytics": metadata})


def _zip(file: BinaryIO, plans: list[bytes], data: Any, programs: Mapping[int, Program] = {}) -> None:
    with zipfile.ZipFile(file, "w") as bundle:
        bundle.writestr("engine.json", json.dumps(data))
        for index, plan in enumerate(plans):
            bundle.writestr(f"{index}.plan", plan)
        for index, program in programs.items():
            bundle.writestr(f"{index}.weights", program.constants)


def _unzip(content: bytes) -> tuple[list[bytes], Any, dict[int, bytes]]:
    with zipfile.ZipFile(io.BytesIO(content)) as bundle:
        data = json.loads(bundle.read("engine.json"))
        if isinstance(data, dict):
            check_version(data)
        # By the stages, since no checksum covers the zip's own list of its files.
        count = sum(stage["plan"] is not None for stage in (data["steps"] if isinstance(data, dict) else data))
        kernels = enumerate(data["kernels"] if isinstance(data, dict) else ())
        constants = {index: bundle.read(f"{index}.weights") for index, kernel in kernels if "steps" in kernel}
        return [bundle.read(f"{index}.plan") for index in range(count)], data, constants


def pack_plans(plans: list[bytes], stages: list[Stage]) -> bytes:
    _zip(file := io.BytesIO(), plans, [dataclasses.asdict(stage) for stage in stages])
    return file.getvalue()


def unpack_plans(content: bytes) -> tuple[list[bytes], list[Stage]]:
    plans, stages, _ = _unzip(content)
    return plans, [Stage(**stage) for stage in stages]


def check_destination(path: PathLike, described: bool = True) -> None:
    """Refuses a place where an engine can't be saved, or where its metadata would replace another's file."""
    with writing.failing_as(EngineError, path):
        writing.check_writable(path)
        beside = _sidecars(as_path(path))[0]
    if described:
        with writing.failing_as(EngineError, beside):
            writing.check_writable(beside)
            if beside.exists() and beside.stat().st_size and not _is_ours(beside):
                raise EngineError(
                    f"can't write {path}: its metadata would replace {beside}, which isn't an engine's; "
                    "choose another name, or move that file"
                )


def save(serialized: SerializedEngine, path: PathLike) -> None:
    described = not serialized.is_bundle and serialized.inputs is not None
    check_destination(path, described)
    try:
        data = json.loads(json.dumps(serialized.to_json()))
    except (TypeError, ValueError) as error:
        raise EngineError(f"an engine's notes must be JSON: {error}") from None
    with writing.failing_as(EngineError, path), writing.alone(writing.destination(path)):
        sidecars = _sidecars(as_path(path))
        ours = list(filter(_is_ours, sidecars))
        if described:
            return _save_pair(serialized.plans[0], data, path, list(dict.fromkeys([sidecars[0], *ours])))
        with writing.replacing(path) as file:
            if serialized.is_bundle:
                _zip(file, serialized.plans, data, serialized.programs)
            else:
                file.write(serialized.plans[0])
        for beside in ours:
            beside.unlink(missing_ok=True)


def _entries(beside: Path) -> list[Any]:
    """The metadata in a file, if it is ours and whole."""
    with contextlib.suppress(OSError, *_DAMAGED):
        data = json.loads(beside.read_bytes())
        if data["format"] == FORMAT:
            return [*data.pop("earlier", []), data]
    return []


def _save_pair(plan: bytes, data: dict[str, Any], path: PathLike, sidecars: list[Path]) -> None:
    """Two files can't be replaced in one step, so in between the metadata describes both the old plan and the new."""
    data = data | {"checksum": storage.digest(plan), "size": len(plan)}

    def describe(beside: Path, content: Any) -> None:
        with writing.replacing(beside) as file:
            file.write(json.dumps(content, indent=1).encode())

    with writing.replacing(path) as file:
        file.write(plan)
        file.flush()  # a full disk should show before the metadata changes
        describe(sidecars[0], data | {"earlier": _entries(sidecars[0])})
    for beside in sidecars:
        describe(beside, data)


def read(path: Path) -> SerializedEngine:
    """The engine in a file, whichever TensorRT built it."""
    try:
        content = path.read_bytes()
        if start := _ultralytics_start(content):  # first, since a length may read as "PK"
            return _from_ultralytics(content, start)
        if content.startswith(b"PK"):
            plans, data, constants = _unzip(content)
            return SerializedEngine.from_json(data, plans, constants)
        _check_whole(content)
        return _described(content, path) or read(path)
    except OSError as error:
        raise EngineError(f"can't read {error.filename or path}: {error.strerror}") from None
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


def _described(plan: bytes, path: Path) -> SerializedEngine | None:
    """A plan with its metadata. None if a save has replaced both since the plan was read."""
    others: dict[Path, list[int]] = {}  # the sizes of the other plans that each file describes
    for beside in filter(Path.is_file, _sidecars(path)):
        try:
            data = json.loads(beside.read_bytes())
            if not isinstance(data, dict) or data.get("format") != FORMAT:  # another tool's file
                continue
            check_version(data)
            checksum, entries = storage.digest(plan), [data, *data.get("earlier", [])]
            for entry in entries:
                if entry["checksum"] == checksum:
                    return SerializedEngine.from_json(entry, [plan])
            others[beside] = [entry["size"] for entry in entries]
        except _DAMAGED:
            raise EngineError(f"{beside} is damaged; delete it, then build again or load the bare plan") from None
    if others and path.is_file() and path.read_bytes() != plan:
        return None
    for beside, sizes in others.items():
        # Only a plan of another size, and of the size that its own header gives, is surely a new one.
        if len(plan) in sizes or backend.plan_size(plan) not in (0, len(plan)):
            raise EngineError(
                f"its bytes have changed since it was saved, by the checksum in {beside}; copy or build it again. "
                "If another tool has rebuilt it, delete that file to load the bare plan"
            )
        warnings.warn(f"{beside} describes another plan than {path.name}, and is ignored", stacklevel=4)
    return SerializedEngine([plan])


def check_release(plan: bytes, name: str, strict: bool) -> None:
    if reason := backend.plan_refusal(plan[:28], strict):
        raise EngineError(f"{name} {reason}")
