"""YOLO: the stock v8 and 11 detectors, and whichever model a checkpoint describes."""

# ruff: noqa: I001  (it would give each imported name a line)
from functools import partial
from typing import Any, NoReturn

import trtdsl as td

from ..spec import UNIT, ModelSpec, Preprocessing
from .described import DescribedYOLO
from .rebuilding import register_block
from .restoring import restore_any, restore_named
from .stock import (
    YOLO, Attention, AttentionBlock, AttentionStage, Bottleneck, Conv, CrossStage, Head, PoolingPyramid, Stage,
    options_in,
)  # fmt: skip

__all__ = [
    "MODELS", "YOLO", "Attention", "AttentionBlock", "AttentionStage", "Bottleneck", "Conv", "CrossStage",
    "DescribedYOLO", "Head", "PoolingPyramid", "Stage", "register_block",
]  # fmt: skip


def yolo(
    nms: bool = True,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.7,
    max_detections: int = 300,
    plain: bool = False,
    end_to_end: bool | None = None,
    num_classes: int | None = None,
    scale: str | None = None,
    multi_label: bool = False,
) -> NoReturn:
    """The options of `zoo.load("yolo", ...)`. Without a checkpoint there is nothing to create, so it raises."""
    raise td.ArgumentError(
        "yolo takes its architecture from a checkpoint, so it needs weights; "
        "for a model without them, name a stock one such as yolo11n"
    )


yolov8, yolo11 = partial(YOLO, "v8", scale="n"), partial(YOLO, "11", scale="n")
yolov8n, yolov8s, yolov8m, yolov8l, yolov8x = (partial(YOLO, "v8", scale=scale) for scale in "nsmlx")
yolo11n, yolo11s, yolo11m, yolo11l, yolo11x = (partial(YOLO, "11", scale=scale) for scale in "nsmlx")

spec: Any = partial(
    ModelSpec,
    preprocessing=Preprocessing(size=640, **UNIT),
    task="letterbox_detection",
    checkpoint_format="an Ultralytics .pt",
    infer_options=options_in,
    restore=restore_named,
)
MODELS: dict[str, ModelSpec] = {
    "yolo": spec(yolo, restore=restore_any),
    "yolov8": spec(yolov8), "yolov8n": spec(yolov8n), "yolov8s": spec(yolov8s),
    "yolov8m": spec(yolov8m), "yolov8l": spec(yolov8l), "yolov8x": spec(yolov8x),
    "yolo11": spec(yolo11), "yolo11n": spec(yolo11n), "yolo11s": spec(yolo11s),
    "yolo11m": spec(yolo11m), "yolo11l": spec(yolo11l), "yolo11x": spec(yolo11x),
}  # fmt: skip
