"""Detectors of words, which give each pixel's chance of lying in one."""

from typing import Any

import numpy as np

import trtdsl as td
from trtdsl.frames import Placement

from .base import Sample, span
from .detection import DetectionTask
from .word_boxes import word_boxes


def fitted(width: int, height: int, most_width: int, most_height: int) -> tuple[int, int]:
    """The largest size of an image's aspect within these bounds, rounded as docTR does."""
    if (aspect := height / width) == most_height / most_width:
        return most_width, most_height
    if aspect > most_height / most_width:
        return max(1, int(most_height / aspect)), most_height
    return most_width, max(1, int(most_width * aspect))


class Task(DetectionTask):
    kind = "obb"
    extras = tuple(extra for extra in DetectionTask.extras if extra != "evaluate")
    threshold = 0.1
    usual_names = ["text"]

    def inputs(self) -> list[td.Input]:
        self.require_multiples(32)
        return super().inputs()

    def placement(self, width: int, height: int) -> Placement:
        """Scaled to fit `opt`, in the middle of black. A dynamic axis is padded only up to a multiple of 32."""
        widths, heights = span(self.width), span(self.height)
        wide, high = fitted(width, height, widths[1], heights[1])
        size = max(widths[0], wide + -wide % 32), max(heights[0], high + -high % 32)
        corner = (size[0] - wide + 1) // 2, (size[1] - high + 1) // 2
        return Placement(size, (wide, high), corner, self.preprocessing.interpolation, fill=0)

    def decode(self, sample: Sample, outputs: Any) -> None:
        result, placement, size = sample.result, sample.placement, sample.result.size
        found = [word_boxes(chances) for chances in outputs]
        boxes, scores = map(np.concatenate, zip(*found))
        classes = np.repeat(np.arange(len(found), dtype=np.int32), [len(each) for each, _ in found])
        centres, gain = placement.to_frame(boxes[:, :2], *size), np.divide(size, placement.scaled)
        along = np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])], 1)
        (x, y), across = (along * gain).T, np.hypot(*(along[:, ::-1] * gain).T)
        boxes = np.column_stack([centres, boxes[:, 2] * np.hypot(x, y), boxes[:, 3] * across, np.arctan2(y, x)])
        kept = (scores >= self.threshold) & ((centres >= 0) & (centres <= size)).all(1)  # not in the padding
        rows = np.flatnonzero(kept)[(-scores[kept]).argsort(kind="stable")]
        result.oriented_boxes, result.scores = boxes[rows].astype(np.float32), scores[rows].astype(np.float32)
        corners = np.asarray(result.corners).clip(0, size).astype(np.float32)
        result.boxes = np.hstack([corners.min(1), corners.max(1)])
        result.classes, result.names = classes[rows], self.class_names(len(found))
