"""The model that runs a checkpoint's layers."""

from collections.abc import Sequence
from typing import Any

import trtdsl as td
from trtdsl import Tensor, nn

from ..selection import Selection
from ..spec import Preprocessing
from .block import Block
from .heads import Classify


class Settings:
    """What `zoo.load` finds out about a YOLO, or is told."""

    sources: Sequence[int | Sequence[int]]  # the earlier layers whose results each layer takes; -1 is the last one
    task: str  # "detect", "segment", "pose", "obb" or "classify"
    num_classes: int
    names: list[str] | None
    size: tuple[int, int] | None  # the height and width that it was trained at
    stride: int  # the largest
    channels: int
    keypoint_shape: tuple[int, int] | None
    end_to_end: bool  # whether it runs the one-to-one branch of its head
    nms: bool
    selection: Selection
    preprocessing: Preprocessing | None  # of a classifier
    gives_probabilities: bool  # whether a classifier ends in a softmax


class DescribedYOLO(Block, Settings):
    """A YOLO with the layers and keys of a checkpoint, as `zoo.load("yolo", ...)` makes it.

    It returns the detections as a dict, or with `nms=False` what upstream's model returns first. A classifier
    returns (batch, classes).
    """

    model: nn.Sequential

    def forward(self, x: Tensor) -> Any:
        results: list[Any] = []

        def taken(source: int | Sequence[int]) -> Any:
            if not isinstance(source, int):
                return [taken(each) for each in source]
            return results[source] if results else x

        *layers, head = self.model
        for layer, source in zip(layers, self.sources):
            results.append(layer(taken(source)))
        levels = taken(self.sources[-1])
        if isinstance(head, Classify):
            return head(levels)
        if not head.has_branch(self.end_to_end):
            raise td.ArgumentError(f"this model's head has no branch for end_to_end={self.end_to_end}")
        found = head(levels, self.end_to_end)
        if self.nms:
            kept = found.leading(self.selection) if self.end_to_end else found.suppressed(self.selection)
            return kept if found.prototypes is None else kept | {"prototypes": found.prototypes}
        if self.end_to_end:
            table = found.top_rows(head.max_det, head.agnostic_nms)
        else:
            table = found.table(corners=getattr(head, "xyxy", False))
        return table if found.prototypes is None else (table, found.prototypes)
