"""YOLO's label files: a line for each object, in fractions of the image."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import trtdsl as td

from .labelled import read_text
from .objects import Truth

FORMS = {
    "detect": "a class and a box (x, y, width, height) or a polygon",
    "segment": "a class and a polygon of 3 or more points",
    "pose": "a class, a box and keypoints",
    "obb": "a class and 4 corners",
}
REACH = 0.5  # how far past the image's edge a point may lie. Further, it is surely in pixels


class Line(NamedTuple):
    """The numbers of a line, and the file and line that they are from."""

    where: str
    values: np.ndarray

    def error(self, problem: str) -> td.ArgumentError:
        return td.ArgumentError(f"{self.where}: {problem}")


def read(path: Path) -> list[Line]:
    """The lines that aren't blank."""
    lines = []
    for number, text in enumerate(read_text(path).splitlines(), 1):
        if words := text.split():
            if wrong := [word for word in words if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", word)]:
                raise td.ArgumentError(
                    f"{path}, line {number}: {wrong[0][:40]!r} is no number; a label is numbers such as 0.5, with "
                    "spaces between them"
                )
            lines.append(Line(f"{path}, line {number}", np.array(words, np.float64)))
    return lines


def keypoint_shape(lines: list[Line]) -> tuple[int, int]:
    """The count of points and of the numbers for each, which is 3 if every third says whether its point is visible."""
    count = len(lines[0].values) - 5
    flagged = count % 3 == 0 and (count % 2 or all(set(line.values[7::3]) <= {0, 1, 2} for line in lines))
    if count < 2 or (count % 2 and not flagged):
        raise lines[0].error(f"it has {count + 5} numbers, but must be {FORMS['pose']}")
    return (count // 3, 3) if flagged else (count // 2, 2)


def truth(line: Line, task: str, classes: Sequence[int], shape: tuple[int, int] | None) -> Truth:
    """The object on a line. `classes` has the model's class for each id, and `shape` is that of any keypoints."""
    label, values = line.values[0], line.values[1:]
    if label % 1 or not 0 <= label < len(classes):
        raise line.error(f"there is no class {label:g}; the model's are numbered from 0 to {len(classes) - 1}")
    is_polygon = not shape and len(values) >= 6 and len(values) % 2 == 0
    fits = {
        "detect": is_polygon or len(values) == 4,
        "segment": is_polygon,
        "obb": is_polygon and len(values) == 8,
    }.get(task, False)
    if shape and task in ("detect", "pose"):
        if len(values) != 4 + shape[0] * shape[1]:
            raise line.error(f"it has {len(values) + 1} numbers, but must be a class, a box and {shape[0]} keypoints")
    elif not fits:
        raise line.error(f"it has {len(values) + 1} numbers, but must be {FORMS[task]}")
    if is_polygon:
        points = _fractions(line, values).reshape(-1, 2)
        return Truth(classes[int(label)], np.append(points.min(0), np.ptp(points, axis=0)), [points])
    centre, size = _fractions(line, values[:4]).reshape(2, 2)
    if size.min() < 0:
        raise line.error("the box's width or height is negative")
    keypoints = _keypoints(line, values[4:].reshape(shape)) if shape and task == "pose" else None
    return Truth(classes[int(label)], np.append(centre - size / 2, size), keypoints=keypoints)


def _keypoints(line: Line, points: np.ndarray) -> np.ndarray:
    labelled = points[:, 2] > 0 if points.shape[1] == 3 else (points >= 0).all(1)
    _fractions(line, points[labelled, :2])
    return np.column_stack([points[:, :2], labelled])


def _fractions(line: Line, values: np.ndarray) -> np.ndarray:
    if (outside := values[abs(values - 0.5) > 0.5 + REACH]).size:
        raise line.error(f"{outside[0]:g} is far outside 0 to 1; divide pixels by the image's width and height")
    return values
