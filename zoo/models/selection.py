"""From a detector's candidates to its detections."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import trtdsl as td
from trtdsl import Tensor
from trtdsl import functional as F

PLAIN_CANDIDATES = 1024


@dataclass(frozen=True)
class Selection:
    """Which candidates a detector returns. `plain` keeps to TensorRT's own layers, so that the engine is one plan."""

    score_threshold: float = 0.25
    iou_threshold: float = 0.7
    max_detections: int = 300
    plain: bool = False
    multi_label: bool = False  # whether a box's runner-up classes are candidates too, as is usual for measuring mAP

    def suppressed(self, boxes: Tensor, scores: Tensor, classes: Tensor, **more: Tensor) -> dict[str, Tensor]:
        """What NMS keeps. `boxes` is (batch, n, 4) or, if oriented, (batch, n, 5).

        `more` are (batch, n, ...), or hold each anchor once where the others run through the anchors several times.
        """
        scores = exposed(scores)
        # YOLO's oriented boxes are trained and evaluated with this form.
        nms: Any = td.nms if boxes.shape[2] == 4 else partial(td.nms_rotated, probiou=True, greedy=False)
        limits, cap = (self.iou_threshold, self.score_threshold, self.max_detections), self._max_candidates
        kept = nms(boxes, scores, classes, *limits, return_indices=True, plain=self.plain, max_candidates=cap)
        found = dict(zip(("count", "boxes", "scores", "classes"), kept))
        for name, values in more.items():
            rows = (kept[4].clamp(min=0) % values.shape[1]).long()[..., None]
            picked = values.flatten(2).take_along_dim(rows, dim=1).masked_fill(kept[4][..., None] < 0, 0)
            found[name] = picked.unflatten(2, values.shape[2:])
        return found | ({"complete": kept[5]} if self.plain else {})

    def leading(self, boxes: Tensor, scores: Tensor, classes: Tensor, **more: Tensor) -> dict[str, Tensor]:
        """Likewise for a head that needs no NMS, whose rows are sorted already."""
        scores = exposed(scores)
        passes = scores > self.score_threshold

        def filled(values: Tensor, filler: int = 0) -> Tensor:
            values = values.masked_fill(~passes[(..., *[None] * (values.ndim - 2))], filler)
            if isinstance(values.shape[1], int) and values.shape[1] == self.max_detections:
                return values
            padding = [*[0, 0] * (values.ndim - 2), 0, self.max_detections]
            return F.pad(values, padding, value=filler)[:, : self.max_detections]

        kept = {"boxes": filled(boxes), "scores": filled(scores), "classes": filled(classes.int(), -1)}
        count = passes.sum(1).clamp(max=self.max_detections).int()
        return {"count": count, **kept, **{name: filled(values) for name, values in more.items()}}

    @property
    def _max_candidates(self) -> int:
        """How many of the best candidates plain NMS looks at."""
        return max(PLAIN_CANDIDATES, min(3 * self.max_detections, 3840))


def exposed(scores: Tensor) -> Tensor:
    """NaN passes no threshold, so an overflow would look like an empty image. Infinity reaches the results."""
    return scores.masked_fill(scores.isnan(), float("inf"))
