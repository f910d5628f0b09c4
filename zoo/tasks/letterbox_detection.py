"""Detectors that end in NMS, and take a picture that is scaled to fit and padded with gray."""

import argparse
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td
from trtdsl import nn

from ..models.spec import ModelSpec
from .base import span
from .detection import DetectionTask
from .images import known_names

STRIDE = 32


class Task(DetectionTask):
    extras = (*DetectionTask.extras, "no_nms")
    threshold = 0.25

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        super().__init__(name, spec, args)
        if any(size % STRIDE for size in (*span(self.height), *span(self.width))):
            raise td.ArgumentError(f"{name} takes sizes that are multiples of {STRIDE}, but got --size {args.size}")
        if args.no_nms and args.run:
            raise td.ArgumentError("--run draws what NMS keeps, so it can't use an engine built with --no-nms")

    def options(self) -> dict[str, Any]:
        return {"score_threshold": self.threshold, "nms": not self.args.no_nms}

    def comparable(self, model: nn.Module) -> nn.Module:
        """Without NMS, where a rounding error can swap two rows."""
        raw = copy.copy(model)
        vars(raw)["nms"] = False
        return raw

    def layout(self, image: Image.Image) -> list[tuple[int, int, int]]:
        """For x, then y: the scaled size, the padding before it, and the whole size. A dynamic axis is padded less."""
        axes = list(zip(image.size, map(span, (self.width, self.height))))
        scale = min(opt / size for size, (_, opt, _) in axes)
        inner = [max(1, round(size * scale)) for size, _ in axes]
        outer = [max(least, size + -size % STRIDE) for size, (_, (least, _, _)) in zip(inner, axes)]
        return [(size, (whole - size) // 2, whole) for size, whole in zip(inner, outer)]

    def fit(self, image: Image.Image) -> Image.Image:
        inner, corner, outer = zip(*self.layout(image))
        canvas = Image.new("RGB", outer, (114, 114, 114))
        # Unlike `resize`, this doesn't smooth as it shrinks, and nor does the OpenCV call that is used in training.
        whole = (0, 0, *image.size)
        canvas.paste(image.transform(inner, Image.Transform.EXTENT, whole, Image.Resampling.BILINEAR), corner)
        return canvas

    def decode(self, image: Image.Image, outputs: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, Sequence[str]]:
        boxes, scores, classes = (outputs[key][: outputs["count"]] for key in ("boxes", "scores", "classes"))
        inner, corner, _ = zip(*self.layout(image))
        names = self.class_names(self.found.get("num_classes", 80), [n for n in known_names("coco") if n != "N/A"])
        return (boxes - corner * 2) * (image.size * 2) / (inner * 2), scores, classes, names
