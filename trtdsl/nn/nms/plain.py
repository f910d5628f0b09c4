"""NMS from TensorRT's own layers, with fixed shapes and no loop."""

from ...core import dtypes
from ...graph import Tensor
from ...ops.creation import arange
from ...ops.padding import pad
from . import overlaps
from .kernel import NonMaximumSuppression

ROUNDS = 24  # each settles at least one more link in a chain of boxes that suppress each other
_LOWEST = -3e38


def suppress(
    rule: NonMaximumSuppression, boxes: Tensor, scores: Tensor, classes: Tensor, cap: int
) -> tuple[Tensor, ...]:
    """What the node `rule` gives, and for each image whether that is complete. Otherwise it is the first rows of it."""
    n, passes = scores.shape[1], scores > rule.score_threshold
    size = min(cap, max(n, rule.max_detections)) if isinstance(n, int) else cap
    ranked = scores.masked_fill(~passes, _LOWEST)
    if not isinstance(n, int) or n < size:
        ranked = pad(ranked, (0, size), value=_LOWEST)
    ranked, order = ranked.topk(size, dim=1)
    is_candidate = ranked > _LOWEST
    order = order.masked_fill(~is_candidate, 0)
    # The maximum of two copies ends a kernel. RTX would otherwise gather again for every pair, at five times the cost.
    sides = [side.gather(1, order)[..., None].repeat(1, 1, 2).amax(2) for side in boxes.unbind(2)]
    boxes, classes = _rows(boxes, order), classes.gather(1, order)

    rank = arange(size, dtype=dtypes.int32)
    overlap = overlaps.BY_NAME[rule.overlap]([x[:, None] for x in sides], [x[:, :, None] for x in sides])
    rivals = (overlap > rule.iou_threshold) & (classes[:, None] == classes[:, :, None]) & (rank < rank[:, None])
    kept = before = is_candidate
    for _ in range(ROUNDS if rule.greedy else 1):
        before, kept = kept, is_candidate & ~(rivals & kept[:, None]).any(2)
    complete = passes.sum(1) <= size
    if rule.greedy:  # up to the first box that the last round changed, more rounds would change nothing
        settled = (rank + size * (kept == before).int()).amin(1, keepdim=True)
        kept, complete = kept & (rank <= settled), complete & (settled[:, 0] >= size)

    merit, places = ((size - rank) * kept.int()).float().topk(rule.max_detections, dim=1)
    empty = merit == 0
    count = (~empty).sum(1).int()
    return (
        count,
        _rows(boxes, places).masked_fill(empty[..., None], 0),
        ranked.gather(1, places).masked_fill(empty, 0),
        classes.gather(1, places).masked_fill(empty, -1),
        order.int().gather(1, places).masked_fill(empty, -1),
        complete | (count == rule.max_detections),
    )


def _rows(boxes: Tensor, indices: Tensor) -> Tensor:
    return boxes.gather(1, indices[..., None].expand(-1, -1, boxes.shape[2]))
