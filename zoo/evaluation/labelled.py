"""What all labelled sets share: pairing results with labels, reading files, and comparing names."""

import importlib.util
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import trtdsl as td

from ..results import Result
from .scores import ClassScores, Scores

SPLITS = ("val", "valid", "validation", "test")  # the first that exists is scored


class LabelledSet(ABC):
    """`pictures` are the paths to run a model on, and `notes` say what is odd about the labels."""

    def __init__(self, source: Path, labels: Mapping[str, Any], names: Sequence[str], notes: list[str]) -> None:
        self.source, self.pictures, self.names, self.notes = str(source), list(labels), names, notes
        self._labels = labels

    def score(self, results: Iterable[Result]) -> Scores:
        """Takes each result as it comes, and keeps none. An image without one is left out, and listed as unread."""
        waiting = dict(self._labels)

        def pairs() -> Iterator[tuple[Result, Any]]:
            for result in results:
                if result.source not in waiting:
                    raise td.ArgumentError(f"{result.source} is no image of {self.source}, or has two results")
                yield result, waiting.pop(result.source)
            if len(waiting) == len(self._labels):
                raise td.ArgumentError(f"none of the {len(waiting)} images of {self.source} could be read")

        metrics, classes = self._measure(pairs())
        return Scores(self.source, metrics, classes, len(self._labels) - len(waiting), list(waiting), list(self.notes))

    @abstractmethod
    def _measure(self, pairs: Iterable[tuple[Result, Any]]) -> tuple[dict[str, float], list[ClassScores]]: ...


def require(module: str, package: str) -> None:
    """Refuses to go on without an optional package."""
    if not importlib.util.find_spec(module):
        raise td.Error(f"scoring these labels needs {package}: pip install {package}")


def read_text(path: Path) -> str:
    """A file's text, without a byte order mark."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise td.ArgumentError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise td.ArgumentError(f"{path} isn't UTF-8 text; save it as that") from None


def split_of(folder: Path) -> Path | None:
    """The subfolder that is meant for scoring, such as val, val2017 or test."""
    found = {re.sub(r"\d{4}$", "", path.name.lower()): path for path in sorted(folder.glob("*")) if path.is_dir()}
    return next((found[name] for name in SPLITS if name in found), None)


def plain(name: str) -> str:
    """A class's name without what varies between tools: case, separators and leading zeros."""
    name = re.sub(r"[\s_-]+", " ", name).strip().casefold()
    return str(int(name)) if name.isdecimal() else name


def are_numbers(names: Sequence[str]) -> bool:
    """Whether a model's names only number its classes, and so can't be compared with a data set's."""
    first = int(bool(names) and names[0] == "class 1")  # an R-CNN's, after its background
    return all(re.fullmatch(rf"(class ?)?{index}", plain(name)) for index, name in enumerate(names, first))


def class_named(name: str, names: Sequence[str], where: str | Path) -> int:
    """The model's one class of that name."""
    found = [index for index, each in enumerate(names) if each == name]
    found = found or [index for index, each in enumerate(names) if plain(each) == plain(name)]
    if len(found) > 1:
        raise td.ArgumentError(
            f"{where}: the model's classes {found} are all called {name!r}; rename them with --labels"
        )
    if not found:
        known = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise td.ArgumentError(f"{where}: the model has no class {name!r}, only {known}; --labels gives it other names")
    return found[0]
