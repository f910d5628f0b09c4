"""A class for every pixel."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from .base import Sample, span
from .drawing import with_mask
from .images import ImageTask


class Task(ImageTask):
    extras = (*ImageTask.extras, "save_to")

    def fit(self, image: Image.Image) -> Image.Image:
        """A picture keeps its size as far as the network's range allows."""
        axes = zip(image.size, map(span, (self.width, self.height)))
        return self.resized(image, *(min(max(size, least), most) for size, (least, _, most) in axes))

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        for sample, logits in results:
            # A single logit is for the foreground, against a background of 0.
            planes = [np.zeros_like(logits[0]), *logits] if len(logits) == 1 else logits
            names, size = self.class_names(len(planes)), sample.source.size
            labels, best = np.zeros(size[::-1], np.int32), np.full(size[::-1], -np.inf, np.float32)
            for label, plane in enumerate(planes):  # one at a time, since the picture may be large
                scaled = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
                labels[scaled > best], best = label, np.maximum(best, scaled)
            print(sample.name)
            for found, count in zip(*np.unique(labels, return_counts=True)):
                print(f"  {count / labels.size:6.1%}  {names[found]}")
            self.save(sample, with_mask(sample.source, labels))
