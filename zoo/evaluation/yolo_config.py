"""A data set's data.yaml: its class names, keypoints and images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trtdsl as td

from ..media import pictures
from .labelled import SPLITS, are_numbers, plain, read_text, require

Named = dict[int, tuple[str, int]]  # for each class id, its name and the line that gives it


def check_names(path: Path, named: Named, names: Sequence[str]) -> None:
    """Refuses a file whose class ids mean something else to the model."""
    compare = not are_numbers(names) and not are_numbers([name for name, _ in named.values()])
    for label, (name, line) in named.items():
        if label >= len(names):
            raise td.ArgumentError(
                f"{path}, line {line}: class {label} is {name!r}, but the model has only {len(names)}"
            )
        if compare and plain(name) != plain(names[label]):
            raise td.ArgumentError(
                f"{path}, line {line}: class {label} is {name!r}, but the model's is {names[label]!r}; use the model's "
                "own data set, or if they are the same classes, rename the model's with --labels"
            )


class Config:
    """It keeps YAML's nodes, which know their lines and leave a name such as `no` or `010` as text."""

    def __init__(self, path: Path) -> None:
        require("yaml", "pyyaml")
        import yaml

        try:
            root = yaml.compose(read_text(path), yaml.SafeLoader)
        except yaml.YAMLError as error:
            line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise td.ArgumentError(f"{path}{line}: it isn't YAML ({getattr(error, 'problem', error)})") from None
        entries = root.value if root and root.id == "mapping" else []
        self.path = path
        self._nodes = {str(key.value): node for key, node in entries if node.value and not node.tag.endswith(":null")}
        self.split = next((name for name in SPLITS if name in self._nodes), None)

    def _error(self, node: Any, problem: str) -> td.ArgumentError:
        return td.ArgumentError(f"{self.path}, line {node.start_mark.line + 1}: {problem}")

    def _text(self, node: Any) -> str:
        if node.id != "scalar":
            raise self._error(node, "a single value is needed here")
        return node.value

    def _number(self, node: Any) -> int:
        if not self._text(node).isdecimal():
            raise self._error(node, f"{node.value!r} is no whole number")
        return int(node.value)

    def names(self) -> Named:
        """The classes that it names."""
        if (node := self._nodes.get("names")) is None:
            return {}
        if node.id == "scalar":
            raise self._error(node, "names must be a list, such as [cat, dog]")
        pairs = enumerate(node.value) if node.id == "sequence" else ((self._number(k), v) for k, v in node.value)
        return {label: (self._text(name), name.start_mark.line + 1) for label, name in pairs}

    def keypoint_shape(self) -> tuple[int, int] | None:
        """The count of points and of the numbers for each, if it gives them."""
        if (node := self._nodes.get("kpt_shape")) is None:
            return None
        shape = [self._number(each) for each in node.value] if node.id == "sequence" else []
        if shape[1:] not in ([2], [3]) or not shape[0]:
            raise self._error(node, "kpt_shape must be [points, 2] or [points, 3]")
        return shape[0], shape[1]

    def pictures(self) -> list[str]:
        """Those of the split that is scored, which names folders or lists of images."""
        if self.split is None:
            raise td.ArgumentError(f"{self.path} has no val or test entry to say where the images are")
        node, here = self._nodes[self.split], self.path.parent
        root = _path(self._text(self._nodes["path"])) if "path" in self._nodes else Path()
        found = []
        for entry in node.value if node.id == "sequence" else [node]:
            place = _path(self._text(entry))
            inside = Path(*(part for part in place.parts if part != ".."))  # Roboflow writes ../valid/images for this
            # A data set that was moved keeps its old `path`.
            choices = [here / root / inside, here / root / place, here / inside, here / place]
            if (chosen := next(filter(os.path.exists, choices), None)) is None:
                raise self._error(entry, f"there is no {choices[1]}")
            found += pictures.in_folder(chosen) if chosen.is_dir() else _listed(chosen, here)
        return list(dict.fromkeys(found))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))


def _listed(path: Path, root: Path) -> list[str]:
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            choices = [base / _path(line) for base in (path.parent, root, Path())]
            if (chosen := next(filter(os.path.isfile, choices), None)) is None:
                raise td.ArgumentError(f"{path}, line {number}: there is no {choices[0]}")
            found.append(str(chosen))
    return found
