"""Images with labelled objects, scored by mAP."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td

from ..results import Result, masks
from ..results.records import sized_boxes
from .labelled import LabelledSet
from .precision import MOST_DETECTIONS, Annotation, Precision
from .scores import ClassScores

MEASURES = {  # for each task, the name of each measure and pycocotools' kind of overlap
    "detect": {"box": "bbox"},
    "segment": {"box": "bbox", "mask": "segm"},
    "pose": {"box": "bbox", "pose": "keypoints"},
    "obb": {"obb": "segm"},
}
BODY_SHARE = 0.53  # of its box, where the labels give an object no area


@dataclass
class Truth:
    """A labelled object."""

    label: int
    box: np.ndarray  # left, top, width, height
    polygons: Sequence[np.ndarray] = ()  # each (points, 2)
    rle: dict[str, Any] | None = None
    keypoints: np.ndarray | None = None  # (points, 3): x, y, and 0 if it isn't labelled
    area: float | None = None
    is_crowd: bool = False

    def scaled(self, size: tuple[int, int]) -> "Truth":
        """From fractions of the image to its pixels."""
        keypoints = None if self.keypoints is None else self.keypoints * (*size, 1)
        return replace(self, box=self.box * (size * 2), polygons=[p * size for p in self.polygons], keypoints=keypoints)


class ObjectSet(LabelledSet):
    """Each image's label is a list of objects, in pixels or, if `is_relative`, in fractions of the image."""

    def __init__(
        self,
        source: Path,
        labels: Mapping[str, list[Truth]],
        names: Sequence[str],
        notes: list[str],
        task: str,
        is_relative: bool,
    ) -> None:
        if all(truth.is_crowd for truths in labels.values() for truth in truths):
            raise td.ArgumentError(f"the labels of {source} hold no objects, so there is nothing to score")
        super().__init__(source, labels, names, notes)
        self._task, self._is_relative = task, is_relative
        self._points = max(len(t.keypoints) if t.keypoints is not None else 0 for each in labels.values() for t in each)

    def _measure(self, pairs: Iterable[tuple[Result, list[Truth]]]) -> tuple[dict[str, float], list[ClassScores]]:
        measures = {name: Precision(kind) for name, kind in MEASURES[self._task].items()}
        counts: Counter[int] = Counter()
        for result, truths in pairs:
            self._check(result)
            counts.update(truth.label for truth in truths if not truth.is_crowd)
            truths = [truth.scaled(result.size) for truth in truths] if self._is_relative else truths
            labelled, found = [self._labelled(truth, result.size) for truth in truths], _found(result)
            for measure in measures.values():
                measure.add(labelled, found)
        if not counts:
            raise td.ArgumentError(f"no image of {self.source} that has objects could be read")
        metrics, classes = {}, {c: ClassScores(c, self.names[c], counts[c], {}) for c in sorted(counts)}
        for name, measure in measures.items():
            averages = measure.by_class()
            for label, average in averages.items():
                classes[label].metrics.update(_figures(name, average))
            if averages:
                metrics.update(_figures(name, np.mean(list(averages.values()), 0)))
        return metrics, list(classes.values())

    def _check(self, result: Result) -> None:
        if result.task != self._task or result.image is None:
            raise td.ArgumentError(f"the result for {result.source} must be of the task {self._task}, with its image")
        if len(result) and result.keypoints is not None and (count := result.keypoints.shape[1]) != self._points:
            raise td.ArgumentError(
                f"the model gives {count} keypoints, and {self.source} is labelled with {self._points}"
            )

    def _labelled(self, truth: Truth, size: tuple[int, int]) -> Annotation:
        area = truth.area or BODY_SHARE * truth.box[2] * truth.box[3]
        entry = {"category_id": truth.label, "bbox": truth.box.tolist(), "area": area, "iscrowd": truth.is_crowd}
        if truth.keypoints is not None:
            entry |= {"keypoints": truth.keypoints.ravel(), "num_keypoints": np.count_nonzero(truth.keypoints[:, 2])}
        if self._task == "obb":
            entry["segmentation"] = _finely_filled(truth.polygons[0], size)
        elif self._task == "segment":
            entry["segmentation"] = _filled(truth.rle or [points.ravel() for points in truth.polygons], size)
        return entry


def _figures(name: str, averages: np.ndarray) -> dict[str, float]:
    return {f"{name} mAP50-95": float(averages.mean()), f"{name} mAP50": float(averages[0])}


def _found(result: Result) -> list[Annotation]:
    boxes, corners, entries = sized_boxes(result).tolist(), result.corners, []
    for row in range(min(len(result), MOST_DETECTIONS)):
        entry: Annotation = {"category_id": int(result.classes[row]), "score": float(result.scores[row]), "area": 0}
        if corners is not None:
            entry["segmentation"] = _finely_filled(corners[row], result.size)
        else:
            entry["bbox"] = boxes[row]
        if result.mask_crops is not None:
            entry["segmentation"] = masks.compressed(result.mask_crops[row], result.size)
        if result.keypoints is not None:
            entry["keypoints"] = np.pad(result.keypoints[row, :, :2], [(0, 0), (0, 1)]).ravel()
        entries.append(entry)
    return entries


def _filled(shape: Any, size: tuple[int, int]) -> dict[str, Any]:
    """Flat polygons, or either kind of RLE, as compressed RLE."""
    from pycocotools import mask

    if isinstance(shape, list):
        return mask.merge(mask.frPyObjects(shape, size[1], size[0]))
    return mask.frPyObjects(shape, size[1], size[0]) if isinstance(shape["counts"], list) else shape


def _finely_filled(corners: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    """Small boxes need a grid finer than pixels, and boxes at the edge a margin. An RLE counts in 32 bits."""
    longest = max(size)
    side = min(max(4 * longest, 4096), 30000)
    return _filled([((corners / longest + 0.25).clip(0, 1.5) * side).ravel()], (side * 3 // 2,) * 2)
