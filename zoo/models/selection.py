"""From a detector's candidates to its detections."""

from dataclasses import dataclass

import trtdsl as td
from trtdsl import Tensor


@dataclass(frozen=True)
class Selection:
    """Which candidates a detector returns. `plain` keeps to TensorRT's own layers, so that the engine is one plan."""

    score_threshold: float = 0.25
    iou_threshold: float = 0.7
    max_detections: int = 300
    plain: bool = False

    def suppressed(self, boxes: Tensor, scores: Tensor, classes: Tensor, **more: Tensor) -> dict[str, Tensor]:
        """What NMS keeps. `boxes` is (batch, n, 4) or, if oriented, (batch, n, 5), and `more` are (batch, n, ...)."""
        kept = td.nms(boxes, scores, classes, self.iou_threshold, self.score_threshold, self.max_detections)
        return dict(zip(("count", "boxes", "scores", "classes"), kept))

    def leading(self, boxes: Tensor, scores: Tensor, classes: Tensor, **more: Tensor) -> dict[str, Tensor]:
        """Likewise for a head that needs no NMS, whose rows are sorted already."""
        count = (scores > self.score_threshold).sum(1).int()
        return {"count": count, "boxes": boxes, "scores": scores, "classes": classes.int(), **more}
