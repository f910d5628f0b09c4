"""A class for every pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from trtdsl.frames import Placement

from .base import Sample, span
from .images import ImageTask


class Task(ImageTask):
    kind = "semantic"
    extras = tuple(extra for extra in ImageTask.extras if extra != "evaluate")

    def placement(self, width: int, height: int) -> Placement:
        """An image keeps its size as far as the network's range allows."""
        axes = zip((width, height), map(span, (self.width, self.height)))
        return self.stretched(*(min(max(size, least), most) for size, (least, _, most) in axes))

    def class_names(self, count: int | None = None) -> Sequence[str]:
        count = count or self.info.num_classes
        return super().class_names(count and max(count, 2))  # a single logit has a background too

    def decode(self, sample: Sample, outputs: Any) -> None:
        # A single logit is for the foreground, against a background of 0.
        planes, size = [np.zeros_like(outputs[0]), *outputs] if len(outputs) == 1 else outputs, sample.result.size
        labels, best = np.zeros(size[::-1], np.int32), np.full(size[::-1], -np.inf, np.float32)
        for label, plane in enumerate(planes):  # one at a time, since the image may be large
            scaled = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
            labels[scaled > best], best = label, np.maximum(best, scaled)
        sample.result.class_map, sample.result.names = labels, self.class_names(len(planes))
