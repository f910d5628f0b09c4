"""torchvision's R-CNNs, whose class 0 is the background, and whose masks each span a box."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.frames import Placement

from ..models.spec import ModelSpec
from ..results import MaskCrop
from . import letterbox_detection
from .base import Sample, span
from .images import known_names
from .info import ModelInfo

_BACKGROUND = "n/a|bg|_*background_*"


class Task(letterbox_detection.Task):
    extras = tuple(extra for extra in letterbox_detection.Task.extras if extra not in ("no_nms", "plain"))
    threshold = 0.5
    has_multi_label = False  # each class has a box of its own
    usual_names = known_names("coco")

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        self.planes = None

    def class_names(self, count: int | None = None) -> Sequence[str]:
        """The background is N/A, as COCO's unused classes are. The labels may leave it out."""
        count = count or self.info.num_classes or len(self.usual_names)
        if self.labels is not None and not (self.labels and re.fullmatch(_BACKGROUND, self.labels[0], re.IGNORECASE)):
            if len(self.labels) != count - 1:
                raise td.ArgumentError(
                    f"the labels are {len(self.labels)} names, but the model has {count - 1} classes and a background"
                )
            self.labels = ["N/A", *self.labels]
        return ["N/A", *super().class_names(count)[1:]]

    def comparable(self, model: nn.Module) -> nn.Module:
        """The feature pyramid. After it, a rounding error can swap two proposals."""
        self.note("--verify compares the feature pyramid, and not the heads that follow it")
        return model.get_submodule("backbone")

    def placement(self, width: int, height: int) -> Placement:
        """The shorter side becomes its `opt`, unless the longer would pass its `max`. What is missing is padded."""
        scale, least = self.scale_of(width, height), (span(self.width)[0], span(self.height)[0])
        wide, high = (max(1, int(side * scale + 1e-6)) for side in (width, height))
        return Placement((max(wide, least[0]), max(high, least[1])), (wide, high))

    def decode(self, sample: Sample, outputs: Any) -> None:
        super().decode(sample, outputs)
        if "masks" in outputs:
            result = sample.result
            boxes = sample.placement.to_frame(outputs["boxes"][: len(result)].reshape(-1, 2, 2), *result.size)
            result.mask_crops = [pasted(mask, box, result.size) for mask, box in zip(outputs["masks"], boxes)]


def pasted(mask: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> MaskCrop:
    """Where a mask that is stretched over its box is above one half, as torchvision has it: with a border of zeros."""
    centre, half = box.mean(0), (box[1] - box[0]) / 2 * ((len(mask) + 2) / len(mask))
    starts, ends = (centre - half).astype(int), (centre + half).astype(int) + 1
    across, down = (_weights(len(mask) + 2, *axis) for axis in zip(starts, ends, size))
    left, top = starts.clip(0, size).tolist()
    return MaskCrop(left, top, down @ np.pad(mask, 1) @ across.T > 0.5)


def _weights(count: int, start: int, end: int, limit: int) -> np.ndarray:
    """Linear interpolation from `count` values to the pixels from `start` to `end` that lie in the image."""
    places = (np.arange(max(start, 0), min(end, limit)) - start + 0.5) * count / max(end - start, 1) - 0.5
    return (1 - np.abs(places.clip(0, count - 1)[:, None] - np.arange(count))).clip(0).astype(np.float32)
