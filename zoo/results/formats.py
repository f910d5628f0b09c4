"""Writing results to files as they come."""

import importlib.util
import itertools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from typing_extensions import Self

import trtdsl as td

from ..media import pictures
from .records import YOLO_LINE, as_dict, coco_entries, yolo_lines
from .result import Result

__all__ = ["FORMATS", "Writer", "as_dict", "check", "writer"]

FORMATS = ("json", "coco", "yolo")
OBJECT_TASKS = ("detect", "segment", "pose", "obb")
MASK_PACKAGES = {"coco": "pycocotools", "yolo": "contourpy"}

Identities = Collection[tuple[int, int] | None]


def check(format: str, task: str) -> None:
    """Refuses a format that can't hold a task's results, or whose package is missing."""
    _check_name(format)
    if format != "json" and task not in OBJECT_TASKS:
        raise td.ArgumentError(f"--format {format} holds objects, and this model's task is {task}; use --format json")
    if task == "segment" and (package := MASK_PACKAGES.get(format)) and not importlib.util.find_spec(package):
        raise td.ArgumentError(f"--format {format} needs {package} for masks: pip install {package}")


def _check_name(format: str) -> None:
    if format not in FORMATS:
        raise td.ArgumentError(f"there is no format {format!r}; use one of {', '.join(FORMATS)}")


def writer(format: str, folder: str | Path, name: str, protected: Identities = ()) -> "Writer":
    """A context manager that writes results in `folder`, under `name` and the format's ending.

    It replaces its own output of an earlier run, but no other file, and none whose `pictures.identity` is `protected`.
    """
    _check_name(format)
    kind: Any = {"json": _Json, "coco": _Coco, "yolo": _Yolo}[format]
    return kind(Path(os.path.expanduser(folder), name + kind.ending), protected)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise td.ArgumentError(f"can't write {path}: {error.strerror or error}; choose another --save-to") from None


class Writer(ABC):
    """`paths` holds the file, or the folder of files, once it has been written to."""

    def __init__(self, path: Path, protected: Identities) -> None:
        self.paths: list[Path] = []
        self._path, self._protected, self._names = path, protected, _Names()

    @abstractmethod
    def write(self, result: Result) -> None:
        """Adds a result."""

    @abstractmethod
    def _is_own(self, file: BinaryIO) -> bool: ...

    def _check_replaceable(self, path: Path) -> None:
        if not os.path.lexists(path):
            return
        if pictures.identity(path) in self._protected:
            raise td.ArgumentError(f"{path} is an input, and won't be replaced; choose another --save-to")
        if path.is_file():
            with _writing(path), path.open("rb") as file:
                if self._is_own(file):
                    return
        raise td.ArgumentError(f"{path} is no result of an earlier run, and is in the way; choose another --save-to")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:  # noqa: B027
        pass


class _Names:
    """Gives each input a name of its own: its stem, or if that is taken, its folder's name and its file's."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last: tuple[str, int | None, str] = ("", None, "")

    def of(self, result: Result, as_number: bool = False) -> str:
        source, frame, name = self._last
        if result.source != source or frame is None or result.frame is None or result.frame <= frame:
            path = Path(result.source)
            stem = str(int(path.stem)) if as_number and path.stem.isdecimal() else path.stem
            longer = f"{path.absolute().parent.name}~{path.name}"
            choices = itertools.chain([stem, longer], (f"{longer}~{number}" for number in itertools.count(2)))
            # Some file systems ignore case.
            name = next(each for each in choices if each.strip(".") and each.casefold() not in self._taken)
            self._taken.add(name.casefold())
        self._last = result.source, result.frame, name
        return name if result.frame is None else f"{name}/{result.frame:06}"


class _Json(Writer):
    """An array that is closed after every result, so that the file is valid whenever the run stops."""

    ending, opening, escapes = ".json", rb'\{"task": "\w+", "source": "', False
    _file: BinaryIO | None = None
    _end = 1  # where the closing bracket's line begins

    def _entries(self, result: Result) -> list[dict[str, Any]]:
        return [as_dict(result)]

    def _is_own(self, file: BinaryIO) -> bool:
        return bool(re.match(rb"\Z|\[\n(\]\n\Z|%s)" % self.opening, file.read(8192)))

    def __enter__(self) -> Self:
        self._check_replaceable(self._path)
        return self

    def write(self, result: Result) -> None:
        try:
            lines = [json.dumps(entry, ensure_ascii=self.escapes, allow_nan=False) for entry in self._entries(result)]
        except ValueError:
            raise td.ArgumentError(f"the result for {result.source} holds NaN or infinity") from None
        self._append(lines)

    def _append(self, lines: list[str]) -> None:
        text = ",\n".join(lines).encode(errors="backslashreplace")  # a file's name may hold any bytes
        if text:
            text = (b",\n" if self._end > 1 else b"\n") + text
        with _writing(self._path):
            if self._file is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._path.open("wb")
                self._file.write(b"[")
                self.paths.append(self._path)
            self._file.seek(self._end)
            self._file.write(text + b"\n]\n")
            self._file.flush()
        self._end += len(text)

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is None:  # a run that fails before its first result leaves an earlier one's file
            self._append([])
        if self._file:
            with _writing(self._path):
                self._file.close()


class _Coco(_Json):
    ending, opening = ".coco.json", rb'\{"image_id": .+, "file_name": ".*", "score": [^,]+, "category_id": '
    escapes = True  # pycocotools reads in the locale's encoding

    def _entries(self, result: Result) -> list[dict[str, Any]]:
        name = self._names.of(result, as_number=True)
        return coco_entries(result, int(name) if name.isdecimal() else name)


class _Yolo(Writer):
    ending = ".labels"

    def _is_own(self, file: BinaryIO) -> bool:
        return all(re.fullmatch(YOLO_LINE, line) for line in file)

    def __enter__(self) -> Self:
        # An empty file could be anyone's, so its neighbours have to tell whose folder this is.
        for path in self._path.rglob("*.txt"):
            if not path.is_dir():
                self._check_replaceable(path)
        return self

    def write(self, result: Result) -> None:
        path, text = self._path / f"{self._names.of(result)}.txt", yolo_lines(result)
        self._check_replaceable(path)
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        self.paths[:] = [self._path]
