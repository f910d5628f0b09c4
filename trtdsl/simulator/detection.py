"""Non-maximum suppression."""

import torch

from .layer import Layer, Rule


def _survivors(low: torch.Tensor, high: torch.Tensor, threshold: float, limit: int) -> list[int]:
    """Greedy suppression among boxes that are given by their corners, best first."""
    areas = (high - low).prod(-1)
    remaining = torch.arange(len(low), device=low.device)
    kept: list[int] = []
    while len(remaining) and len(kept) < limit:
        best, remaining = int(remaining[0]), remaining[1:]
        kept.append(best)
        sides = torch.minimum(high[best], high[remaining]) - torch.maximum(low[best], low[remaining])
        overlap = sides.clamp(min=0).prod(-1)
        remaining = remaining[~(overlap / (areas[best] + areas[remaining] - overlap) > threshold)]
    return kept


def nms(
    layer: Layer,
    boxes: torch.Tensor,
    scores: torch.Tensor,
    limit: torch.Tensor,
    iou_threshold: torch.Tensor | None = None,
    score_threshold: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    max_iou, min_score = (0.0 if given is None else float(given) for given in (iou_threshold, score_threshold))
    first, second = (boxes.unsqueeze(2) if boxes.ndim == 3 else boxes).expand(*scores.shape, 4).chunk(2, -1)
    if layer.bounding_box_format.name == "CENTER_SIZES":
        first, second = first - second / 2, first + second / 2
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    rows = [scores.new_empty(0, 3, dtype=torch.int64)]
    for item, table in enumerate(scores):
        ranked, order = table.flatten().sort(descending=True, stable=True)
        order = order[ranked > min_score][: layer.topk_box_limit]
        box, label = order // table.shape[1], order % table.shape[1]
        kept = torch.zeros_like(order, dtype=torch.bool)
        for value in label.unique():
            (members,) = torch.where(label == value)
            corners = low[item, box[members], value], high[item, box[members], value]
            kept[members[_survivors(*corners, max_iou, int(limit))]] = True
        rows.append(torch.stack([torch.full_like(box, item), label, box], 1)[kept])
    selected = torch.cat(rows)
    return selected, selected.new_tensor(len(selected))


RULES: dict[str, Rule] = {"NMS": nms}
