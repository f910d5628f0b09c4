"""Images in a folder for each class, scored by top-1 and top-5 accuracy."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import trtdsl as td

from ..media import pictures
from ..results import Result
from .labelled import LabelledSet, are_numbers, class_named, plain, split_of
from .scores import ClassScores


class ClassSet(LabelledSet):
    """Each image's label is a class."""

    def _measure(self, pairs: Iterable[tuple[Result, int]]) -> tuple[dict[str, float], list[ClassScores]]:
        hits, needed = defaultdict(list), min(5, len(self.names))
        for result, label in pairs:
            if len(result) < needed:
                raise td.ArgumentError(f"top-5 needs the best {needed} classes, and {result.source} has {len(result)}")
            hits[label].append((label in result.classes[:1], label in result.classes[:5]))
        classes = [ClassScores(c, self.names[c], len(hits[c]), _accuracy(hits[c])) for c in sorted(hits)]
        return _accuracy([hit for each in hits.values() for hit in each]), classes


def _accuracy(hits: list[tuple[bool, bool]]) -> dict[str, float]:
    return dict(zip(("top-1", "top-5"), np.mean(hits, 0).tolist()))


def load(folder: Path, names: Sequence[str]) -> ClassSet:
    """Reads a folder of class folders, or a data set's root that has one as a split."""
    if (split := split_of(folder)) and plain(split.name) not in map(plain, names):
        folder = split
    subfolders = (path for path in sorted(folder.glob("*")) if not path.name.startswith((".", "__MACOSX")))
    held = {path: pictures.in_folder(path) for path in subfolders if path.is_dir()}
    if not any(held.values()):
        raise td.ArgumentError(f"{folder} has no class folders with images; a classifier needs FOLDER/CLASS/IMAGE")
    notes: list[str] = []
    classes = _classes(held, names, notes)
    labels = {picture: label for path, label in classes.items() for picture in held[path]}
    if loose := [path for path in pictures.in_folder(folder) if Path(path).parent == folder]:
        notes.append(f"images outside the class folders are left out: {len(loose)}, such as {loose[0]}")
    return ClassSet(folder, labels, names, notes)


def _classes(held: dict[Path, list[str]], names: Sequence[str], notes: list[str]) -> dict[Path, int]:
    """One rule has to fit all the folders, as a mixture would hide a mistake."""
    folders, known = [path for path in held if held[path]], set(map(plain, names))
    if not all(plain(path.name) in known for path in folders):
        if all(path.name.isdecimal() for path in folders):
            if are_numbers(names) or not all(map(str.isdecimal, known)):
                return {path: _numbered(path, len(names)) for path in folders}
        elif are_numbers(names) or all(re.fullmatch(r"n\d{8}", path.name) for path in folders):
            if len(held) != len(names):
                raise td.ArgumentError(
                    f"{folders[0].parent} has {len(held)} folders for {len(names)} classes, so their order can't tell "
                    "which is which; name each by its class's number, or list the folders' names with --labels"
                )
            notes.append("the folders are taken as the model's classes in sorted order")
            return {path: label for label, path in enumerate(held)}
    return {path: class_named(path.name, names, path) for path in folders}


def _numbered(folder: Path, count: int) -> int:
    if int(folder.name) >= count:
        raise td.ArgumentError(f"{folder}: the model's classes are numbered from 0 to {count - 1}")
    return int(folder.name)
