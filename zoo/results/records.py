"""A result as plain data: a JSON object, COCO's entries, or the lines of a YOLO label file."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from . import masks
from .result import MaskCrop, Result

# A score has five decimals and all else six, which tells these lines from anyone's labels.
YOLO_LINE = rb"\d+( -?\d+\.\d{6}){4,} \d\.\d{5}\r?\n"


def _rounded(values: Any, decimals: int) -> Any:
    return np.asarray(values, np.float64).round(decimals).tolist()


def _points(keypoints: np.ndarray) -> list[list[float]]:
    return [xy + score for xy, score in zip(_rounded(keypoints[:, :2], 3), _rounded(keypoints[:, 2:], 5))]


def as_dict(result: Result) -> dict[str, Any]:
    """All of a result but its image, in types that `json` takes."""
    record: dict[str, Any] = {"task": result.task, "source": result.source}
    if result.frame is not None:
        record |= {"frame": int(result.frame), "time": None if result.time is None else _rounded(result.time, 6)}
    if result.image is not None:
        record["width"], record["height"] = result.size
    if result.embedding is not None:
        record["embedding"] = _rounded(result.embedding, 8)
    elif result.text is not None:
        record |= {"text": result.text, "score": _rounded(result.scores[0], 5)}
    elif result.upscaled is not None:
        record["upscaled_height"], record["upscaled_width"] = result.upscaled.shape[:2]
    elif result.class_map is not None:
        record["classes"] = [_region(result, int(label), result.class_map) for label in np.unique(result.class_map)]
    else:
        record["classes" if result.task == "classify" else "objects"] = _rows(result)
    return record


def _region(result: Result, label: int, class_map: np.ndarray) -> dict[str, Any]:
    pixels = class_map == label
    mask = masks.run_lengths(MaskCrop(0, 0, pixels), (pixels.shape[1], pixels.shape[0]))
    name = result.names[label] if label < len(result.names) else str(label)
    return {"class": label, "name": name, "pixels": int(pixels.sum()), "mask": mask}


def _rows(result: Result) -> list[dict[str, Any]]:
    columns = {"class": result.classes.tolist(), "name": result.labels, "score": _rounded(result.scores, 5)}
    if result.boxes is not None:
        columns["box"] = _rounded(result.boxes, 3)
    if result.oriented_boxes is not None:
        columns["oriented_box"] = [_rounded(box[:4], 3) + _rounded(box[4:], 5) for box in result.oriented_boxes]
        columns["corners"] = _rounded(result.corners, 3)
    if result.keypoints is not None:
        columns["keypoints"] = [_points(points) for points in result.keypoints]
    if result.mask_crops is not None:
        columns["mask"] = [masks.run_lengths(crop, result.size) for crop in result.mask_crops]
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


@lru_cache(4)
def category_ids(names: tuple[str, ...]) -> Sequence[int]:
    """Each class's id in COCO's format: COCO's own for COCO's classes, and otherwise its number from 1."""
    coco = tuple(files("zoo").joinpath("tasks/labels/coco.txt").read_text("utf-8").splitlines())
    used = [index for index, name in enumerate(coco) if name != "N/A"]
    if names == tuple(coco[index] for index in used):
        return used
    return range(len(names)) if names[:1] == ("N/A",) else range(1, len(names) + 1)


def sized_boxes(result: Result) -> np.ndarray:
    """Each box as left, top, width and height. An inverted one has no extent."""
    boxes = np.asarray(() if result.boxes is None else result.boxes, np.float64).reshape(-1, 4)
    return np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clip(0)])


def coco_entries(result: Result, image_id: int | str) -> list[dict[str, Any]]:
    """An entry of COCO's results list for each object."""
    ids, corners, entries = category_ids(tuple(result.names)), result.corners, []
    for row, box in enumerate(_rounded(sized_boxes(result), 3)):
        entry: dict[str, Any] = {"image_id": image_id, "file_name": Path(result.source).name}
        entry |= {"score": _rounded(result.scores[row], 5), "category_id": ids[result.classes[row]], "bbox": box}
        if result.frame is not None:
            entry["frame"] = int(result.frame)
        if result.mask_crops is not None:
            entry["segmentation"] = masks.compressed(result.mask_crops[row], result.size)
        if corners is not None:
            entry["segmentation"] = [_rounded(corners[row].ravel(), 3)]
        if result.keypoints is not None:
            entry["keypoints"] = [value for point in _points(result.keypoints[row]) for value in [*point, 1][:3]]
        entries.append(entry)
    return entries


def yolo_lines(result: Result) -> str:
    """A line for each object, but for one whose mask is empty and so has no outline. Ids skip unused classes."""
    size, corners, lines = np.array(result.size), result.corners, []
    for row, box in enumerate(sized_boxes(result)):
        if result.mask_crops is not None:
            values = (masks.polygon(result.mask_crops[row]) / size).ravel()
        elif corners is not None:
            values = (corners[row] / size).ravel()
        else:
            values = np.concatenate([(box[:2] + box[2:] / 2) / size, box[2:] / size])
        if result.keypoints is not None:
            points = result.keypoints[row]
            values = np.append(values, points / [*size, 1][: points.shape[1]])
        if values.size:
            numbers, label = " ".join(f"{value:.6f}" for value in values.tolist()), result.classes[row]
            lines.append(f"{label - result.names[:label].count('N/A')} {numbers} {result.scores[row]:.5f}\n")
    return "".join(lines)
