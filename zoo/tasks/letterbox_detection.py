"""Detectors that end in NMS, and take an image that is scaled to fit and padded with gray."""

import argparse
import copy
import functools
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.frames import Placement

from ..models.spec import ModelSpec
from ..results import MaskCrop
from .base import Sample, span
from .detection import DetectionTask
from .images import known_names
from .info import ModelInfo


class Task(DetectionTask):
    extras = (*DetectionTask.extras, "no_nms", "iou", "max_detections", "plain")
    threshold = 0.25
    has_threshold_built_in = True
    has_multi_label = True  # whether a box's runner-up classes are an option of the model
    usual_names = [name for name in known_names("coco") if name != "N/A"]

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        self.kind, self.planes = info.task or "detect", "prototypes" if info.task == "segment" else None
        if args.iou is not None and not 0 <= args.iou <= 1:
            raise td.ArgumentError(f"--iou is an overlap from 0 to 1, but got {args.iou}")
        if args.max_detections is not None and not 1 <= args.max_detections <= 30000:
            raise td.ArgumentError(f"--max-detections goes from 1 to 30000, but got {args.max_detections}")

    def inputs(self) -> list[td.Input]:
        self.require_multiples(self.info.stride)
        return super().inputs()

    def options(self) -> dict[str, Any]:
        args = self.args
        limits = {"score_threshold": args.threshold, "iou_threshold": args.iou, "max_detections": args.max_detections}
        switches = {"nms": False if args.no_nms else None, "plain": args.plain or None}
        if self.has_multi_label:
            switches["multi_label"] = getattr(args, "multi_label", None)  # which --evaluate sets
        return {option: value for option, value in (limits | switches).items() if value is not None}

    def comparable(self, model: nn.Module) -> nn.Module:
        """Without NMS, where a rounding error can swap two rows."""
        raw = copy.copy(model)
        vars(raw)["nms"] = False
        return raw

    def placement(self, width: int, height: int) -> Placement:
        return _letterbox(width, height, span(self.width), span(self.height), self.info.stride)

    def decode(self, sample: Sample, outputs: Any) -> None:
        result, placement, count = sample.result, sample.placement, outputs["count"]
        rows: Any = slice(np.count_nonzero(outputs["scores"][:count] > np.float32(self.threshold)))
        boxes, size = outputs["boxes"][rows], result.size
        if not outputs.get("complete", True):
            self.note("an image has more candidates than plain NMS can settle, so its weakest objects may be missing")
        if self.kind == "obb":
            centres, gain = placement.to_frame(boxes[:, :2], *size), np.divide(size, placement.scaled, dtype="f")
            result.oriented_boxes = np.hstack([centres, boxes[:, 2:4] * gain, boxes[:, 4:]])
            corners = np.asarray(result.corners, np.float32)
            boxes = np.stack([corners.min(1), corners.max(1)], 1)
        else:
            boxes = placement.to_frame(boxes.reshape(-1, 2, 2), *size)
        result.boxes = _inside(boxes, size).reshape(-1, 4)
        if self.kind == "pose":
            result.keypoints = points = outputs["keypoints"][rows].astype(np.float32)
            points[..., :2] = _inside(placement.to_frame(points[..., :2], *size), size)
        if self.planes:
            regions = np.ceil(result.boxes).astype(int).tolist()
            masks = outputs[self.planes](outputs["coefficients"][rows], regions)
            rows = [row for row, mask in enumerate(masks) if mask.any()]
            result.mask_crops = [MaskCrop(regions[row][0], regions[row][1], masks[row]) for row in rows]
            result.boxes = result.boxes[rows]
        result.scores, result.classes = outputs["scores"][rows], outputs["classes"][rows]
        result.names = self.class_names()


def _inside(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.minimum(np.maximum(points, 0), np.array(size, np.float32))


@functools.lru_cache(maxsize=64)
def _letterbox(width: int, height: int, widths: tuple[int, ...], heights: tuple[int, ...], stride: int) -> Placement:
    """A dynamic axis is padded only up to a multiple of the stride."""
    scale = min(widths[1] / width, heights[1] / height)
    wide, high = max(1, round(width * scale)), max(1, round(height * scale))
    size = max(widths[0], wide + -wide % stride), max(heights[0], high + -high % stride)
    return Placement(size, (wide, high), ((size[0] - wide) // 2, (size[1] - high) // 2))
