"""Faster R-CNN and Mask R-CNN on ResNet-50 with a feature pyramid, with torchvision's keys.

Every step has a fixed number of rows. Boxes are float32, since fp16 would round them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import conv_bn_act
from .resnet import resnet50
from .selection import Selection, exposed
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, stored

WIDTH = 256
SIZES, RATIOS = (32, 64, 128, 256, 512), (0.5, 1, 2)  # torchvision's anchors, which no checkpoint records
ABSENT = -1e30  # the logit of a row that only fills up
X, Y = td.tensor([1, 0, 1, 0]), td.tensor([0, 1, 0, 1])  # where a box has each


def conv(inputs: int, size: int, norm: bool, relu: bool = True) -> nn.Sequential:
    layers = conv_bn_act(inputs, WIDTH, size, act=None) if norm else [nn.Conv2d(inputs, WIDTH, size, padding=size // 2)]
    return nn.Sequential(*layers, *[nn.ReLU()] * relu)


def moved(boxes: Tensor, deltas: Tensor, limits: Sequence[Any]) -> Tensor:
    """Boxes (..., 4) that the deltas have shifted and scaled, clipped to an image of (height, width).

    It joins no tensors, since RTX would write out all that comes before once for each part, and take minutes over it.
    """
    size = boxes[..., None, 2:] - boxes[..., None, :2]
    centre = boxes[..., None, :2] + size * (0.5 + deltas[..., None, :2])
    corners = centre + size * deltas[..., None, 2:].clamp(max=math.log(1000 / 16)).exp() * td.tensor([[-0.5], [0.5]])
    return corners.clamp(min=0).minimum((limits[1] * X[:2] + limits[0] * Y[:2]).float()).flatten(-2)


def is_thin(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] < least) | (boxes[..., 3] - boxes[..., 1] < least)


def rows_of(x: Tensor, rows: Tensor) -> Tensor:
    return x.gather(1, rows[..., None].expand(-1, -1, x.shape[2]))


def best(logits: Tensor, count: int, parts: int) -> tuple[Tensor, Tensor]:
    """`topk`, filled up with `ABSENT`. TensorRT is slow on one long row, so it first takes the best of each part."""
    length = td.sym_max((logits.shape[1] + parts - 1) // parts, count)
    padded = F.pad(logits, (0, parts * length - logits.shape[1]), value=ABSENT)
    logits, rows = padded.unflatten(1, (parts, length)).topk(count, dim=2)
    logits, chosen = logits.flatten(1).topk(count, dim=1)
    return logits, (rows + td.arange(parts)[:, None] * length).flatten(1).gather(1, chosen)


class Backbone(nn.Module):
    """Gives five maps, with strides from 4 to 64."""

    def __init__(self, v2: bool, eps: float) -> None:
        self.body = resnet50()
        del self.body.fc
        for norm in (module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.eps = eps
        inner = nn.ModuleList(conv(WIDTH << level, 1, v2, relu=False) for level in range(4))
        outer = nn.ModuleList(conv(WIDTH, 3, v2, relu=False) for _ in range(4))
        self.fpn = nn.ModuleDict({"inner_blocks": inner, "layer_blocks": outer})

    def forward(self, x: Tensor) -> list[Tensor]:
        x = F.pad(x, (0, -x.shape[3] % 32, 0, -x.shape[2] % 32))
        maps = [lateral(stage) for lateral, stage in zip(self.fpn["inner_blocks"], self.body.stages(x))]
        for level in 2, 1, 0:
            maps[level] = maps[level] + F.interpolate(maps[level + 1], scale_factor=2)
        maps = [smooth(level) for smooth, level in zip(self.fpn["layer_blocks"], maps)]
        return [*maps, maps[-1][..., ::2, ::2]]


class RPN(nn.Module):
    """Proposes `count` boxes, from the best `count` anchors of each map."""

    def __init__(self, depth: int, sizes: Sequence[Any], ratios: Sequence[Any], count: int) -> None:
        if len(sizes) != 5:
            raise td.ArgumentError(f"anchor_sizes needs a size, or several, for each of the 5 maps, but got {sizes!r}")
        if np.shape(ratios)[:-1] not in ((), (5,)):
            raise td.ArgumentError(
                f"aspect_ratios needs some numbers, or some for each of the 5 maps, but got {ratios!r}"
            )
        self.count, stretches = (
            count,
            np.sqrt(np.broadcast_to(ratios, (5, np.shape(ratios)[-1])))[..., None, None] ** [-1, 1],
        )
        halves = [(a * np.reshape(b, (-1, 1)) / 2).round().reshape(-1, 2) for a, b in zip(stretches, sizes)]
        self.anchors = [np.hstack([-half, half]).astype(np.float32) for half in halves]
        layers = nn.Sequential(*(conv(WIDTH, 3, norm=False) for _ in range(depth)))
        scores, deltas = (nn.Conv2d(WIDTH, each * len(halves[0]), 1) for each in (1, 4))
        self.head = nn.ModuleDict({"conv": layers, "cls_logits": scores, "bbox_pred": deltas})

    def candidates(self, level: Tensor, number: int, size: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """One map's best logits, and their boxes."""
        hidden, (height, width) = self.head["conv"](level), level.shape[2:]
        logits = exposed(self.head["cls_logits"](hidden).permute(0, 2, 3, 1).flatten(1).float())
        deltas = self.head["bbox_pred"](hidden).permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, 4))
        logits, rows = best(logits, self.count, parts=max(1, 16 >> 2 * number))
        rows, anchors = rows.masked_fill(logits == ABSENT, 0).int(), self.anchors[number]
        cell, padded = rows // len(anchors), [side + -side % 32 for side in size]
        x, y = cell % width * (padded[1] // width), cell // width * (padded[0] // height)
        boxes = (x[..., None] * X + y[..., None] * Y).float() + td.tensor(anchors)[rows % len(anchors)].float()
        return logits, moved(boxes, rows_of(deltas, rows).float(), size)

    def forward(self, maps: list[Tensor], size: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """The boxes and their logits."""
        found = zip(*(self.candidates(level, number, size) for number, level in enumerate(maps)))
        logits, boxes = (td.stack(each, dim=1).flatten(0, 1) for each in found)  # NMS is within each map
        _, boxes, logits, _ = td.nms(boxes, logits, None, 0.7, ABSENT, self.count)
        boxes, logits = (each.unflatten(0, (-1, len(maps))).flatten(1, 2) for each in (boxes, logits))
        logits, rows = logits.masked_fill(is_thin(boxes, 1e-3), ABSENT).topk(self.count, dim=1)  # so is an unused row
        return rows_of(boxes, rows), logits


class RoIHeads(nn.Module):
    def __init__(self, v2: bool, masks: bool, classes: int) -> None:
        first = [conv(WIDTH, 3, norm=True) for _ in range(4 * v2)]
        dense, last = nn.Linear(WIDTH * 7 * 7, 1024), nn.Linear(1024, 1024)
        older = {"flatten": nn.Flatten(), "fc6": dense, "relu6": nn.ReLU(), "fc7": last, "relu7": nn.ReLU()}
        self.box_head = nn.Sequential(*first, nn.Flatten(), dense, nn.ReLU()) if v2 else nn.Sequential(older)
        scores, deltas = nn.Linear(1024, classes), nn.Linear(1024, 4 * classes)
        self.box_predictor = nn.ModuleDict({"cls_score": scores, "bbox_pred": deltas})
        if masks:
            self.mask_head = nn.Sequential(*(conv(WIDTH, 3, v2) for _ in range(4)))
            up, logits = nn.ConvTranspose2d(WIDTH, WIDTH, 2, 2), nn.Conv2d(WIDTH, classes, 1)
            self.mask_predictor = nn.Sequential({"conv5_mask": up, "relu": nn.ReLU(), "mask_fcn_logits": logits})

    @staticmethod
    def pooled(maps: list[Tensor], boxes: Tensor, side: int) -> Tensor:
        return td.multi_scale_roi_align(maps[:4], boxes, side, (4, 8, 16, 32)).flatten(0, 1)

    def forward(self, maps: list[Tensor], proposals: Tensor, size: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Each proposal's box and score for each class but the background."""
        hidden = self.box_head(self.pooled(maps, proposals, 7)).unflatten(0, (-1, proposals.shape[1]))
        scores, deltas = (layer(hidden).float() for layer in self.box_predictor.values())
        deltas = deltas.unflatten(2, (-1, 4))[:, :, 1:] / td.tensor([10, 10, 5, 5])
        return moved(proposals[:, :, None], deltas, size), scores.softmax(2)[..., 1:]

    def masks(self, maps: list[Tensor], boxes: Tensor, classes: Tensor) -> Tensor:
        logits = self.mask_predictor(self.mask_head(self.pooled(maps, boxes, 14)))
        own = logits.take_along_dim(classes.clamp(min=0).long().reshape(-1, 1, 1, 1), dim=1)[:, 0]
        return own.unflatten(0, (-1, boxes.shape[1])).sigmoid().masked_fill(classes[..., None, None] < 0, 0)


class RCNN(Respelling):
    """Takes normalised images of any size, and returns `count`, `boxes`, `scores`, `classes` and any `masks`.

    `num_classes` counts the background, which is class 0. A mask is 28 × 28 probabilities that span its box. `eps` is
    that of the ResNet's BatchNorms.
    """

    spellings = {  # those of the files from before torchvision 0.13
        r"((inner|layer)_blocks\.\d)\.(?=weight|bias)": r"\1.0.",
        r"rpn\.head\.conv\.(?=weight|bias)": "rpn.head.conv.0.0.",
        **{rf"mask_head\.mask_fcn{n + 1}": f"mask_head.{n}.0" for n in range(4)},
    }
    stride = 1

    def __init__(
        self, v2: bool, masks: bool, num_classes: int = 91, eps: float = 1e-5, score_threshold: float = 0.5,
        iou_threshold: float = 0.5, max_detections: int = 100,
        proposals: int = 1000, anchor_sizes: Sequence[Any] = SIZES,
        aspect_ratios: Sequence[Any] = RATIOS,
    ) -> None:  # fmt: skip
        self.task = "segment" if masks else "detect"
        self.selection = Selection(score_threshold, iou_threshold, max_detections)
        self.backbone, self.rpn = Backbone(v2, eps), RPN(1 + v2, anchor_sizes, aspect_ratios, proposals)
        self.roi_heads = RoIHeads(v2, masks, num_classes)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps, size = self.backbone(x), x.shape[2:]
        proposals, logits = self.rpn(maps, size)
        boxes, scores = self.roi_heads(maps, proposals, size)
        scores = scores.masked_fill(is_thin(boxes, 1e-2) | (logits == ABSENT)[..., None], 0)
        scores = scores.masked_fill(logits.isinf()[..., None], math.inf)  # so that an overflow shows
        classes = td.arange(1, 1 + scores.shape[2], dtype=td.int32).expand_as(scores)
        found = self.selection.suppressed(boxes.flatten(1, 2), scores.flatten(1), classes.flatten(1))
        if self.task == "segment":
            found["masks"] = self.roi_heads.masks(maps, found["boxes"], found["classes"])
        return found


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    if (head := stored(state, "box_predictor.cls_score.bias")) is None:
        return {}
    # torchvision freezes the first version's BatchNorms, and runs its COCO weights with no epsilon.
    is_frozen = stored(state, "box_head.fc6.bias") is not None and not any("num_batches" in key for key in state)
    return {"num_classes": head.size, "anchor_sizes": SIZES, "aspect_ratios": RATIOS} | (
        {"eps": 0.0} if is_frozen else {}
    )


def refuse_whole(checkpoint: Any, options: dict[str, Any]) -> None:
    if checkpoint.module:
        raise td.CheckpointError(
            f"{checkpoint.source} is a whole model, whose anchors and thresholds aren't read. Pass its state_dict(), "
            "with any anchor_sizes, aspect_ratios or proposals that you changed, as in --model-option proposals=300"
        )


fasterrcnn_resnet50_fpn, fasterrcnn_resnet50_fpn_v2 = partial(RCNN, False, False), partial(RCNN, True, False)
maskrcnn_resnet50_fpn, maskrcnn_resnet50_fpn_v2 = partial(RCNN, False, True), partial(RCNN, True, True)

spec = partial(
    ModelSpec,
    preprocessing=Preprocessing(size="32:800:1333", interpolation="linear"),
    task="two_stage_detection",
    infer_options=options_in,
    restore=refuse_whole,
)
MODELS = {
    "fasterrcnn_resnet50_fpn": spec(fasterrcnn_resnet50_fpn),
    "fasterrcnn_resnet50_fpn_v2": spec(fasterrcnn_resnet50_fpn_v2),
    "maskrcnn_resnet50_fpn": spec(maskrcnn_resnet50_fpn),
    "maskrcnn_resnet50_fpn_v2": spec(maskrcnn_resnet50_fpn_v2),
}
