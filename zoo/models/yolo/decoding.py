"""From a head's candidates to a model's outputs. Coordinates are float32, since fp16 would round them."""

from typing import Any, NamedTuple

import trtdsl as td
from trtdsl import Tensor

from ..selection import Selection

LABELS_PER_BOX = 8  # with `multi_label`. Every class would take gigabytes where there are a thousand


def anchors(level: Tensor, stride: int) -> Tensor:
    """The centre's x and y in pixels, and the stride, of each cell of a feature map: (3, cells)."""
    height, width = level.shape[2:]
    cell = td.arange(height * width)
    return td.stack([cell % width * stride + stride // 2, cell // width * stride + stride // 2, cell * 0 + stride])


def corners_around(grid: Tensor, distances: Tensor) -> Tensor:
    """The corners of the boxes whose left, top, right and bottom sides lie so many cells from the `anchors`."""
    x, y, stride = grid
    return td.stack([x, y, x, y]) + distances * td.stack([-stride, -stride, stride, stride])


class Candidates(NamedTuple):
    """What a head predicts. Each is (batch, ..., anchors), but for the prototypes."""

    boxes: Tensor  # the corners, or the centre, size and angle
    logits: Tensor
    keypoints: Tensor | None = None
    coefficients: Tensor | None = None
    prototypes: Tensor | None = None
    objectness: Tensor | None = None  # a logit, which only heads with anchor boxes have

    def table(self, corners: bool = False) -> Tensor:
        """Every anchor's centre and size (or its corners), scores and extras, as the reference lays them out."""
        box = [self.boxes[:, :4]] if self.boxes.shape[1] == 5 else [self.boxes]
        if self.boxes.shape[1] == 4 and not corners:
            low, high = self.boxes.chunk(2, dim=1)
            box = [(low + high) / 2, high - low]
        scores = [x.float().sigmoid() for x in (self.objectness, self.logits) if x is not None]
        extras = [self.boxes[:, 4:]] if self.boxes.shape[1] == 5 else []
        extras += [x.flatten(1, -2).float() for x in self._more().values()]
        table = td.cat(box + scores + extras, dim=1)
        return table if self.objectness is None else table.mT

    def top_rows(self, count: int, one_class: bool) -> Tensor:
        """The best rows of a one-to-one head, as the reference lays them out: box, score, class and extras."""
        boxes, scores, classes, more = self._best(count, one_class)
        box = list(boxes.split(4, dim=2))
        extras = box[1:] + [x.flatten(2).float() for x in more.values()]
        return td.cat([box[0], scores[..., None], classes[..., None].float(), *extras], dim=2)

    def suppressed(self, selection: Selection) -> dict[str, Tensor]:
        """The detections that NMS leaves."""
        num_classes: Any = self.logits.shape[1]
        count = min(num_classes, LABELS_PER_BOX) if selection.multi_label else 1
        best, classes = self.logits.topk(count, dim=1) if count > 1 else self.logits.max(dim=1, keepdim=True)
        scores = best.float().sigmoid()
        if self.objectness is not None:
            scores = scores * self.objectness.float().sigmoid()
        boxes = self.boxes.mT if count == 1 else self.boxes.mT.repeat(1, count, 1)
        more = {name: x.movedim(-1, 1) for name, x in self._more().items()}
        return selection.suppressed(boxes, scores.flatten(1), classes.flatten(1), **more)

    def leading(self, selection: Selection) -> dict[str, Tensor]:
        """The detections of a one-to-one head."""
        boxes, scores, classes, more = self._best(selection.max_detections, one_class=False)
        return selection.leading(boxes, scores, classes, **more)

    def _more(self) -> dict[str, Tensor]:
        more = {"keypoints": self.keypoints, "coefficients": self.coefficients}
        return {name: x for name, x in more.items() if x is not None}

    def _best(self, count: int, one_class: bool) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        """The best pairs of an anchor and a class. They lie among the best anchors, which are found first."""

        def take(x: Tensor, rows: Tensor) -> Tensor:
            picked = x.flatten(1, -2).mT.take_along_dim(rows[..., None], dim=1)
            return picked.unflatten(2, x.shape[1:-1])

        num_classes: Any = self.logits.shape[1]
        k = td.sym_min(count, self.logits.shape[2])
        best, rows = self.logits.amax(dim=1).topk(k, dim=1)
        if one_class or num_classes == 1:
            classes = take(self.logits, rows).argmax(dim=2)
        else:
            best, pairs = take(self.logits, rows).flatten(1).topk(k, dim=1)
            rows, classes = rows.gather(1, pairs // num_classes), pairs % num_classes
        more = {name: take(x, rows) for name, x in self._more().items()}
        return take(self.boxes, rows), best.float().sigmoid(), classes, more
