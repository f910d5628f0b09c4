"""Detectors in which every query gives a box, and a class or "no object"."""

from typing import Any

import numpy as np

from trtdsl.frames import Placement

from .base import Sample
from .detection import DetectionTask
from .images import known_names, softmax


class Task(DetectionTask):
    threshold = 0.7
    usual_names = known_names("coco")

    def placement(self, width: int, height: int) -> Placement:
        return self.by_shorter_side(width, height)

    def decode(self, sample: Sample, outputs: Any) -> None:
        result, chances = sample.result, softmax(outputs["logits"])[:, :-1]
        scores = chances.max(1)
        rows = (-scores).argsort(kind="stable")[: (scores > self.threshold).sum()]
        (centres, sizes), whole = np.hsplit(outputs["boxes"][rows], 2), np.array(result.size * 2, np.float32)
        result.boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1) * whole
        result.scores, result.classes = scores[rows], chances[rows].argmax(1).astype(np.int32)
        result.names = self.class_names(chances.shape[1])
