"""ImageNet-style classifiers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl.frames import Placement

from .base import Sample
from .images import ImageTask, known_names, softmax


class Task(ImageTask):
    kind = "classify"
    usual_names = known_names("imagenet")

    def usual_size(self) -> str:
        return str(self.info.found.get(self.spec.size_option or "", self.preprocessing.size))

    def options(self) -> dict[str, Any]:
        if not self.spec.size_option or not self.args.size:
            return {}
        if not isinstance(self.height, int) or self.height != self.width:
            raise td.ArgumentError(f"{self.name} is made for one square size, so --size is a single number")
        return {self.spec.size_option: self.height}

    def placement(self, width: int, height: int) -> Placement | None:
        return self.cropped(width, height)

    def class_names(self, count: int | None = None) -> Sequence[str]:
        """A single logit is for its class, against the lack of it. Names may be given for both."""
        if (count or self.info.num_classes) != 1 or self.info.gives_probabilities:
            return super().class_names(count)
        if len(self.labels or self.info.names or ()) == 2:
            return super().class_names(2)
        (name,) = super().class_names(1)
        return [f"not {name}", name]

    def decode(self, sample: Sample, outputs: Any) -> None:
        chances, result = np.asarray(outputs, np.float32), sample.result
        result.names = self.class_names(len(chances))
        if not self.info.gives_probabilities:
            chances = softmax(np.append(np.float32(0), chances) if len(chances) == 1 else chances)
        result.classes = (-chances).argsort(kind="stable").astype(np.int32)
        result.scores = chances[result.classes]
