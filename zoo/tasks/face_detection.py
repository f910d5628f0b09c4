"""Faces and their five landmarks."""

from typing import Any

from . import letterbox_detection
from .base import Sample


class Task(letterbox_detection.Task):
    threshold = 0.8
    has_multi_label = False

    def decode(self, sample: Sample, outputs: Any) -> None:
        super().decode(sample, outputs)
        # Landmarks that were clipped to the image would misalign a face at its edge.
        result = sample.result
        result.keypoints = sample.placement.to_frame(outputs["keypoints"][: len(result)], *result.size)
