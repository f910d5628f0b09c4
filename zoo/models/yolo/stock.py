"""The stock YOLOv8 and YOLO11 detectors, which need no checkpoint to describe them. The keys are Ultralytics'."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from ..selection import Selection
from ..spelling import stored
from .decoding import Candidates, anchors, corners_around

BINS = 16  # each side of a box is a distribution over so many distances

# By scale: the units in a stage, the factor of width, and the cap on channels before the width applies.
SCALES = {
    "v8": {"n": (1, 0.25, 1024), "s": (1, 0.5, 1024), "m": (2, 0.75, 768), "l": (3, 1, 512), "x": (3, 1.25, 512)},
    "11": {"n": (1, 0.25, 1024), "s": (1, 0.5, 1024), "m": (1, 1, 512), "l": (2, 1, 512), "x": (2, 1.5, 512)},
}


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, act: bool = True):
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        self.bn, self.act = nn.BatchNorm2d(outputs, eps=1e-3), nn.SiLU() if act else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def __init__(self, width: int, shrink: int = 1, skip: bool = True) -> None:
        self.cv1, self.cv2, self.skip = Conv(width, width // shrink, 3), Conv(width // shrink, width, 3), skip

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.skip else y


class CrossStage(nn.Module):
    """Two bottlenecks on half of the width, beside a bypass."""

    def __init__(self, width: int) -> None:
        self.cv1, self.cv2, self.cv3 = Conv(width, width // 2), Conv(width, width // 2), Conv(width, width)
        self.m = nn.Sequential(Bottleneck(width // 2), Bottleneck(width // 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(td.cat([self.m(self.cv1(x)), self.cv2(x)], dim=1))


class Stage(nn.Module):
    """A chain of units on half of the channels. Every link's result goes into the output."""

    def __init__(self, inputs: int, outputs: int, depth: int, unit: Callable[[int], nn.Module], shrink: int = 2):
        width = outputs // shrink
        self.cv1, self.cv2 = Conv(inputs, 2 * width), Conv((2 + depth) * width, outputs)
        self.m = nn.ModuleList(unit(width) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.cv1(x)]
        y = parts[0].chunk(2, dim=1)[1]
        parts += [y := unit(y) for unit in self.m]
        return self.cv2(td.cat(parts, dim=1))


class PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        self.cv1, self.cv2 = Conv(width, width // 2), Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv2(td.cat([x] + [x := F.max_pool2d(x, 5, 1, 2) for _ in range(3)], dim=1))


class Attention(nn.Module):
    """Each head has 32 query, 32 key and 64 value channels. A depthwise convolution of the values adds position."""

    def __init__(self, width: int) -> None:
        self.qkv, self.proj = Conv(width, 2 * width, act=False), Conv(width, width, act=False)
        self.pe = Conv(width, width, 3, groups=width, act=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).flatten(2).unflatten(1, (x.shape[1] // 64, 128)).split([32, 32, 64], dim=2)
        mixed = F.scaled_dot_product_attention(q.mT, k.mT, v.mT).mT
        return self.proj(mixed.reshape(x.shape) + self.pe(v.reshape(x.shape)))


class AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        self.attn, self.ffn = Attention(width), nn.Sequential(Conv(width, 2 * width), Conv(2 * width, width, act=False))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.ffn(x)


class AttentionStage(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        self.cv1, self.cv2 = Conv(width, width), Conv(width, width)
        self.m = nn.Sequential(*(AttentionBlock(width // 2) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.cv1(x).chunk(2, dim=1)
        return self.cv2(td.cat([bypass, self.m(attended)], dim=1))


class Head(nn.Module):
    """Gives the corners (batch, 4, anchors) in pixels, as float32, and the class logits (batch, classes, anchors)."""

    def __init__(self, widths: Sequence[int], num_classes: int, separable: bool) -> None:
        def tower(inputs: int, width: int, outputs: int, separable: bool) -> nn.Module:
            layers = (
                nn.Sequential(Conv(n, n, 3, groups=n), Conv(n, width)) if separable else Conv(n, width, 3)
                for n in (inputs, width)
            )
            return nn.Sequential(*layers, nn.Conv2d(width, outputs, 1))

        box_width, class_width = max(widths[0] // 4, 4 * BINS), max(widths[0], min(num_classes, 100))
        self.cv2 = nn.ModuleList(tower(n, box_width, 4 * BINS, False) for n in widths)
        self.cv3 = nn.ModuleList(tower(n, class_width, num_classes, separable) for n in widths)
        self.dfl = nn.ModuleDict({"conv": nn.Conv2d(BINS, 1, 1, bias=False)})  # holds each bin's distance

    def forward(self, *levels: Tensor) -> tuple[Tensor, Tensor]:
        bins = td.cat([tower(x).flatten(2) for tower, x in zip(self.cv2, levels)], dim=2).unflatten(1, (4, BINS))
        logits = td.cat([tower(x).flatten(2) for tower, x in zip(self.cv3, levels)], dim=2)
        # In fp16, coordinates past 512 would be rounded to half a pixel.
        distances = (bins.float().softmax(2) * self.dfl["conv"].weight.reshape(BINS, 1)).sum(2)
        grid = td.cat([anchors(level, 8 << index) for index, level in enumerate(levels)], dim=1).float()
        return corners_around(grid, distances), logits


class YOLO(nn.Module):
    """Takes RGB from 0 to 1, and returns `td.nms`'s count, boxes, scores and classes as a dict.

    With `nms=False` it returns (batch, 4 + classes, anchors): centre x and y, width, height, and the class scores.
    Height and width are multiples of 32.
    """

    task, stride, channels, end_to_end = "detect", 32, 3, False
    keypoint_shape: tuple[int, int] | None = None
    names: list[str] | None = None  # these two come from a checkpoint
    size: tuple[int, int] | None = None

    def __init__(
        self,
        version: str,
        scale: str,
        num_classes: int = 80,
        nms: bool = True,
        score_threshold: float = 0.25,
        iou_threshold: float = 0.7,
        max_detections: int = 300,
        plain: bool = False,
        end_to_end: bool | None = None,
        multi_label: bool = False,
    ) -> None:
        if end_to_end:
            raise td.ArgumentError("end_to_end=True needs a one-to-one head, which YOLOv8 and YOLO11 lack")
        if scale not in SCALES.get(version, ()):
            raise td.ArgumentError(f"YOLO is v8 or 11, in the scale n, s, m, l or x, but got {version!r} and {scale!r}")
        n, width, cap = SCALES[version][scale]
        c1, c2, c3, c4, c5 = (8 * math.ceil(min(64 << level, cap) * width / 8) for level in range(5))
        unit: Any
        if version == "v8":
            unit, p3 = partial(Bottleneck, skip=False), c3
            last = unit
            layers = [Conv(3, c1, 3, 2), Conv(c1, c2, 3, 2), Stage(c2, c2, n, Bottleneck)]
            layers += [Conv(c2, c3, 3, 2), Stage(c3, c3, 2 * n, Bottleneck)]
            layers += [Conv(c3, c4, 3, 2), Stage(c4, c4, 2 * n, Bottleneck)]
            layers += [Conv(c4, c5, 3, 2), Stage(c5, c5, n, Bottleneck), PoolingPyramid(c5)]
        else:
            unit, p3 = partial(Bottleneck, shrink=2) if scale in "ns" else CrossStage, c4
            last = CrossStage
            layers = [Conv(3, c1, 3, 2), Conv(c1, c2, 3, 2), Stage(c2, c3, n, unit, shrink=4)]
            layers += [Conv(c3, c3, 3, 2), Stage(c3, c4, n, unit, shrink=4)]
            layers += [Conv(c4, c4, 3, 2), Stage(c4, c4, n, CrossStage)]
            layers += [Conv(c4, c5, 3, 2), Stage(c5, c5, n, CrossStage), PoolingPyramid(c5), AttentionStage(c5, n)]
        # The checkpoint numbers its concatenations too, so an Identity holds the place of each.
        layers += [nn.Upsample(scale_factor=2), nn.Identity(), Stage(c5 + c4, c4, n, unit)]
        layers += [nn.Upsample(scale_factor=2), nn.Identity(), Stage(c4 + p3, c3, n, unit)]
        layers += [Conv(c3, c3, 3, 2), nn.Identity(), Stage(c3 + c4, c4, n, unit)]
        layers += [Conv(c4, c4, 3, 2), nn.Identity(), Stage(c4 + c5, c5, n, last)]
        self.model = nn.ModuleList([*layers, Head((c3, c4, c5), num_classes, separable=version == "11")])
        self.num_classes, self.nms = num_classes, nms
        self.selection = Selection(score_threshold, iou_threshold, max_detections, plain, multi_label)

    def backbone(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features at the strides 8, 16 and 32."""
        results = [x := layer(x) for layer in list(self.model)[:-13]]
        return results[4], results[6], results[-1]

    def neck(self, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def merge(step: int, x: Tensor, lateral: Tensor) -> Tensor:
            resample, joined, stage = list(self.model)[3 * step - 13 : 3 * step - 10]
            return stage(joined(td.cat([resample(x), lateral], dim=1)))

        p4 = merge(0, p5, p4)
        p3 = merge(1, p4, p3)
        p4 = merge(2, p3, p4)
        return p3, p4, merge(3, p4, p5)

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        found = Candidates(*self.model[-1](*self.neck(*self.backbone(x))))
        return found.suppressed(self.selection) if self.nms else found.table()


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The scale and the class count. YOLO11's m and l are equally wide, so their depth tells them apart."""
    stem, head = stored(state, "model.0.bn.bias"), stored(state, "cv3.0.2.bias")
    if stem is None or head is None:
        return {}
    deep = stored(state, "model.2.m.1.cv1.bn.bias") is not None
    scale = {16: "n", 32: "s", 48: "m", 64: "l" if deep else "m", 80: "x", 96: "x"}.get(stem.size)
    return {"num_classes": head.size} | ({"scale": scale} if scale else {})
