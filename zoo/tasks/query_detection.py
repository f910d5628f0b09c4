"""Detectors in which every query gives a box, and a class or "no object"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from .base import span
from .detection import DetectionTask
from .images import known_names, softmax


class Task(DetectionTask):
    threshold = 0.7

    def fit(self, image: Image.Image) -> Image.Image:
        """The shorter side becomes its `opt`, unless the longer would pass its `max`. A static size stretches."""
        axes = list(zip(image.size, map(span, (self.width, self.height))))
        scale = min(max(opt / size for size, (_, opt, _) in axes), *(most / size for size, (_, _, most) in axes))
        # As transformers does, this rounds the shorter side, and cuts off the longer side's fraction.
        sizes = [
            (int(size * scale + (0.5 if size == min(image.size) else 1e-6)), least) for size, (least, _, _) in axes
        ]
        return self.resized(image, *map(max, sizes))

    def decode(self, image: Image.Image, outputs: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, Sequence[str]]:
        chances, (centres, sizes) = softmax(outputs["logits"])[:, :-1], np.hsplit(outputs["boxes"], 2)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (image.size * 2)
        return boxes, chances.max(1), chances.argmax(1), self.class_names(chances.shape[1], known_names("coco"))
