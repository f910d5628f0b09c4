"""What the detectors share."""

import argparse
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td

from ..models.spec import ModelSpec
from .base import Sample
from .drawing import Detection, with_boxes
from .images import ImageTask


class DetectionTask(ImageTask):
    extras: tuple[str, ...] = (*ImageTask.extras, "save_to", "threshold")
    threshold: float

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        super().__init__(name, spec, args)
        self.threshold = self.threshold if args.threshold is None else args.threshold
        if not 0 <= self.threshold <= 1:
            raise td.ArgumentError(f"--threshold is a score from 0 to 1, but got {self.threshold}")

    @abstractmethod
    def decode(self, image: Image.Image, outputs: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, Sequence[str]]:
        """The boxes in the picture's pixels, their scores and classes, and every class's name."""

    def detections(self, image: Image.Image, outputs: Any) -> list[Detection]:
        boxes, scores, classes, names = self.decode(image, outputs)
        return [
            Detection(int(classes[i]), names[classes[i]], float(scores[i]), tuple(boxes[i].clip(0, image.size * 2)))
            for i in (-scores).argsort(kind="stable")
            if scores[i] > self.threshold
        ]

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        for sample, outputs in results:
            detections = self.detections(sample.source, outputs)
            print(sample.name if detections else f"{sample.name}\n  Nothing scores above {self.threshold}")
            for found in detections:
                box = ", ".join(f"{side:.0f}" for side in found.box)
                remark = ", which is inverted and isn't drawn" if found.is_inverted else ""
                print(f"  {found.score:6.1%}  {found.name} at ({box}){remark}")
            self.save(sample, with_boxes(sample.source, detections))
