"""Non-maximum suppression, with outputs of fixed sizes. TensorRT-RTX has no layer for it."""

from ...core import dtypes
from ...errors import ArgumentError, ShapeError
from ...graph import Tensor
from ...ops.base import differ
from ...ops.casts import cast
from ...ops.creation import zeros_like
from ...ops.reductions import TOPK_LIMIT
from .kernel import NonMaximumSuppression
from .plain import suppress


def nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.0,
    max_detections: int = 300,
    *,
    return_indices: bool = False,
    plain: bool = False,
    max_candidates: int = 1024,
) -> tuple[Tensor, ...]:
    """For each image, the best boxes that score above `score_threshold` and overlap no better one of their class.

    `boxes` is (batch, n, 4) as x1, y1, x2, y2; `scores` and `classes` are (batch, n). It returns the count (batch,),
    and the boxes, scores and classes, best first, of `max_detections` rows. Rows past the count hold 0, or class -1.
    With `return_indices`, each row's place in `boxes` follows, or -1.

    `plain` uses TensorRT's own layers in place of a custom node, and looks at only the best `max_candidates`. Its last
    result is a bool for each image, which is false if rows may be missing from the end.
    """
    rule = _rule(iou_threshold, score_threshold, max_detections, "upright", True)
    return _apply(rule, boxes, scores, classes, return_indices, max_candidates if plain else None)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.0,
    max_detections: int = 300,
    *,
    probiou: bool = False,
    greedy: bool = True,
    return_indices: bool = False,
    plain: bool = False,
    max_candidates: int = 1024,
) -> tuple[Tensor, ...]:
    """`nms` for boxes of (batch, n, 5): centre x and y, width, height, and radians from the x axis toward the y axis.

    The overlap is the rectangles' exact IoU, or with `probiou`, the likeness of their Gaussians. Unless it is `greedy`,
    a box that is suppressed still suppresses others, as in Fast NMS.
    """
    rule = _rule(iou_threshold, score_threshold, max_detections, "probiou" if probiou else "rotated", bool(greedy))
    return _apply(rule, boxes, scores, classes, return_indices, max_candidates if plain else None)


def _rule(iou: float, score: float, max_detections: int, overlap: str, greedy: bool) -> NonMaximumSuppression:
    if not isinstance(max_detections, int) or max_detections < 1:
        raise ArgumentError(f"max_detections must be 1 or more, but got {max_detections!r}")
    if not 0 <= iou <= 1:
        raise ArgumentError(f"iou_threshold goes from 0 to 1, but got {iou!r}")
    return NonMaximumSuppression(float(iou), float(score), max_detections, overlap, greedy)


def _apply(
    rule: NonMaximumSuppression, boxes: Tensor, scores: Tensor, classes: Tensor | None, indices: bool, cap: int | None
) -> tuple[Tensor, ...]:
    classes = zeros_like(scores, dtype=dtypes.int32) if classes is None else classes
    name, sides = ("nms", 4) if rule.overlap == "upright" else ("nms_rotated", 5)
    fit = all(x.ndim == 2 and not any(map(differ, x.shape, boxes.shape)) for x in (scores, classes))
    if boxes.ndim != 3 or differ(boxes.shape[2], sides) or not fit:
        raise ShapeError(
            f"{name} takes boxes of (batch, n, {sides}), and scores and classes of (batch, n), "
            f"but got {boxes.shape}, {scores.shape} and {classes.shape}"
        )
    if cap is not None and not (isinstance(cap, int) and rule.max_detections <= cap <= TOPK_LIMIT):
        raise ArgumentError(
            f"plain NMS needs max_detections <= max_candidates <= {TOPK_LIMIT}, "
            f"but got {rule.max_detections} and {cap!r}"
        )
    inputs = cast(boxes, dtypes.float32), cast(scores, dtypes.float32), cast(classes, dtypes.int32)
    results = rule(*inputs) if cap is None else suppress(rule, *inputs, cap)
    return results if indices else (*results[:4], *results[5:])
