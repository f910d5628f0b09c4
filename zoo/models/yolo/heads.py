"""The last layer of each kind of YOLO."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .block import Block
from .decoding import Candidates, anchors, corners_around

Levels = Sequence[Tensor]


class Classify(Block):
    """The original YOLOv5's classifier, which gives logits."""

    conv: nn.Module
    pool: nn.Module
    drop: nn.Module
    linear: nn.Linear
    task, gives_probabilities = "classify", False

    def forward(self, x: Tensor | Levels) -> Tensor:
        x = x if isinstance(x, Tensor) else td.cat(list(x), dim=1)
        logits = self.linear(self.drop(self.pool(self.conv(x)).flatten(1)))
        return logits.float().softmax(1) if self.gives_probabilities else logits


class SoftmaxClassify(Classify):
    """Ultralytics' classifier."""

    gives_probabilities = True


class BoxHead(Block):
    """A head that gives `Candidates` from feature maps at several strides."""

    nc: int
    nl: int
    stride: Any
    task = "detect"

    @property
    def strides(self) -> list[int]:
        return [int(stride) for stride in self.stride]

    def fault(self) -> str | None:
        strides = [float(stride) for stride in self.stride]
        if len(strides) != self.nl or any(stride <= 0 or stride % 2 for stride in strides):
            return f"has the strides {strides}, where each of its {self.nl} levels needs an even one"
        if any(len(child) != self.nl for child in self.children() if isinstance(child, nn.ModuleList)):
            return f"hasn't one branch of each kind for each of its {self.nl} levels"
        return None

    def has_branch(self, one_to_one: bool) -> bool:
        """Whether it has the one-to-one branch, or else the one-to-many branch that NMS follows."""
        return not one_to_one


class DFL(Block):
    """The mean of each side's distribution. It isn't emitted as a convolution, which INT8 would quantize."""

    conv: nn.Conv2d

    def fault(self) -> str | None:
        fits = type(self.conv) is nn.Conv2d and self.conv.bias is None and self.conv.out_channels == 1
        return None if fits else "has more than a distance for each bin"

    def forward(self, x: Tensor) -> Tensor:
        distances = self.conv.weight.reshape(-1, 1)
        return (x.unflatten(1, (4, distances.shape[0])).float().softmax(2) * distances).sum(2)


class Detect(BoxHead):
    """Towers for the sides' distances and for the classes. Fusing removes one of the two branches that it may have."""

    cv2: nn.ModuleList | None = None
    cv3: nn.ModuleList | None = None
    one2one_cv2: nn.ModuleList | None = None
    one2one_cv3: nn.ModuleList | None = None
    dfl: nn.Module
    _end2end: bool = False
    max_det: int = 300
    agnostic_nms: bool = False
    xyxy: bool = False
    tower_names: ClassVar[tuple[str, ...]] = "cv2", "cv3"

    def has_branch(self, one_to_one: bool) -> bool:
        found = [self._modules.get("one2one_" * one_to_one + name) for name in self.tower_names]
        # Some releases leave an Identity in the place of each tower that they remove.
        return all(isinstance(each, nn.ModuleList) and type(each[0]) is not nn.Identity for each in found)

    def fault(self) -> str | None:
        if not self.has_branch(False) and not self.has_branch(True):
            return f"lacks some of {', '.join(self.tower_names)}"
        return super().fault()

    def forward(self, levels: Levels, one_to_one: bool = False) -> Candidates:
        grid = td.cat([anchors(x, stride) for x, stride in zip(levels, self.strides, strict=True)], dim=1).float()
        distances = self.dfl(self.predict("cv2", levels, one_to_one)).float()
        return self.decode(levels, one_to_one, grid, distances, self.predict("cv3", levels, one_to_one))

    def decode(self, levels: Levels, one_to_one: bool, grid: Tensor, distances: Tensor, logits: Tensor) -> Candidates:
        return Candidates(corners_around(grid, distances), logits)

    def towers(self, name: str, one_to_one: bool) -> nn.ModuleList:
        return getattr(self, "one2one_" * one_to_one + name)

    def predict(self, name: str, levels: Levels, one_to_one: bool) -> Tensor:
        """What the towers of one name give for every anchor: (batch, channels, anchors)."""
        return td.cat([tower(x).flatten(2) for tower, x in zip(self.towers(name, one_to_one), levels)], dim=2)


class _ThreeTowers(Detect):
    cv4: nn.ModuleList | None = None
    one2one_cv4: nn.ModuleList | None = None
    tower_names = (*Detect.tower_names, "cv4")


class Proto(Block):
    """The masks of which each object's is a weighted sum."""

    cv1: nn.Module
    upsample: nn.Module
    cv2: nn.Module
    cv3: nn.Module

    def forward(self, x: Any) -> Tensor:
        return self.cv3(self.cv2(self.upsample(self.cv1(x))))


class Proto26(Proto):
    """It draws on every level."""

    feat_refine: nn.ModuleList
    feat_fuse: nn.Module
    semseg: nn.Module | None = None  # for training alone

    def forward(self, levels: Levels) -> Tensor:
        x = levels[0]
        for level, refine in enumerate(self.feat_refine, 1):
            x = x + F.interpolate(refine(levels[level]), scale_factor=1 << level)
        return super().forward(self.feat_fuse(x))


class Segment(_ThreeTowers):
    proto: nn.Module
    task = "segment"

    def decode(self, levels: Levels, one_to_one: bool, grid: Tensor, distances: Tensor, logits: Tensor) -> Candidates:
        found = super().decode(levels, one_to_one, grid, distances, logits)
        return found._replace(coefficients=self.predict("cv4", levels, one_to_one), prototypes=self.masks(levels))

    def masks(self, levels: Levels) -> Tensor:
        return self.proto(levels[0])


class Segment26(Segment):
    def masks(self, levels: Levels) -> Tensor:
        return self.proto(levels)


class OBB(_ThreeTowers):
    """The distances are measured along the box's own axes."""

    ne: int
    task = "obb"

    def fault(self) -> str | None:
        return super().fault() if self.ne == 1 else f"has {self.ne} angles for each box"

    def radians(self, predicted: Tensor) -> Tensor:
        return (predicted.sigmoid() - 0.25) * math.pi

    def decode(self, levels: Levels, one_to_one: bool, grid: Tensor, distances: Tensor, logits: Tensor) -> Candidates:
        angle = self.radians(self.predict("cv4", levels, one_to_one)[:, 0].float())
        x, y, stride = grid
        left, top, right, bottom = (distances * stride).unbind(1)
        along, across, cos, sin = (right - left) / 2, (bottom - top) / 2, angle.cos(), angle.sin()
        centre = x + along * cos - across * sin, y + along * sin + across * cos
        return Candidates(td.stack([*centre, left + right, top + bottom, angle], dim=1), logits)


class OBB26(OBB):
    def radians(self, predicted: Tensor) -> Tensor:
        return predicted


class Pose(_ThreeTowers):
    kpt_shape: Sequence[int]
    task = "pose"

    def fault(self) -> str | None:
        return super().fault() if self.kpt_shape[1] in (2, 3) else f"has {self.kpt_shape[1]} values for each keypoint"

    def points(self, levels: Levels, one_to_one: bool) -> Tensor:
        return self.predict("cv4", levels, one_to_one)

    def in_pixels(self, offsets: Tensor, centres: Tensor, stride: Tensor) -> Tensor:
        return offsets * (2 * stride) + (centres - stride / 2)

    def decode(self, levels: Levels, one_to_one: bool, grid: Tensor, distances: Tensor, logits: Tensor) -> Candidates:
        offsets, *visible = self.points(levels, one_to_one).float().unflatten(1, tuple(self.kpt_shape)).split(2, dim=2)
        keypoints = td.cat([self.in_pixels(offsets, grid[:2], grid[2]), *(x.sigmoid() for x in visible)], dim=2)
        return Candidates(corners_around(grid, distances), logits, keypoints=keypoints)


class RealNVP(Block):
    """A part of `Pose26`'s loss. It holds weights, and never runs."""

    s: nn.Module
    t: nn.Module
    loc: Tensor | None = None
    cov: Tensor | None = None
    mask: Tensor


class Pose26(Pose):
    cv4_kpts: nn.ModuleList | None = None
    one2one_cv4_kpts: nn.ModuleList | None = None
    cv4_sigma: nn.ModuleList | None = None  # this and the next two are for training alone
    one2one_cv4_sigma: nn.ModuleList | None = None
    flow_model: nn.Module | None = None
    tower_names = (*Pose.tower_names, "cv4_kpts")

    def points(self, levels: Levels, one_to_one: bool) -> Tensor:
        features = [tower(x) for tower, x in zip(self.towers("cv4", one_to_one), levels)]
        return self.predict("cv4_kpts", features, one_to_one)

    def in_pixels(self, offsets: Tensor, centres: Tensor, stride: Tensor) -> Tensor:
        return offsets * stride + centres


class AnchorDetect(BoxHead):
    """The original YOLOv5's head, which shifts and scales a few anchor boxes in each cell."""

    m: nn.ModuleList | None = None  # in the first release these convolutions are layers of the model
    anchors: Tensor  # (levels, boxes, 2), in cells
    anchor_grid: Tensor | list[Any] | None = None  # as a buffer, the same in pixels, which releases before 6.0 use
    no: int

    @property
    def widths(self) -> list[int]:
        """The channels of a prediction's centre, size, objectness and classes."""
        return [2, 2, 1, self.nc]

    def fault(self) -> str | None:
        if self.no != sum(self.widths):
            return f"predicts {self.no} values for each box, where the stock one has {sum(self.widths)}"
        return super().fault()

    def forward(self, levels: Levels, one_to_one: bool = False) -> Candidates:
        predictions, priors = [], []
        for level, (x, stride) in enumerate(zip(levels, self.strides, strict=True)):
            sizes = self.anchor_grid[level] if isinstance(self.anchor_grid, Tensor) else self.anchors[level] * stride
            sizes, grid = sizes.reshape(-1, 2).mT[..., None], anchors(x, stride).float()[:, None]
            count, cells = sizes.shape[1], grid.shape[2]
            priors.append(td.cat([grid.expand(3, count, cells), sizes.expand(2, count, cells).float()], 0).flatten(1))
            y = x if self.m is None else self.m[level](x)
            predictions.append(y.flatten(2).unflatten(1, (count, self.no)).transpose(1, 2).flatten(2))
        centres, step, sizes = td.cat(priors, dim=1).split([2, 1, 2])
        shift, growth, objectness, logits, *more = td.cat(predictions, dim=2).split(self.widths, dim=1)
        centres = centres + (2 * shift.float().sigmoid() - 1) * step
        half = 2 * growth.float().sigmoid().square() * sizes
        corners = td.cat([centres - half, centres + half], dim=1)
        return Candidates(corners, logits, objectness=objectness, coefficients=more[0] if more else None)


class AnchorSegment(AnchorDetect):
    proto: nn.Module
    nm: int
    task = "segment"

    @property
    def widths(self) -> list[int]:
        """With the masks' coefficients."""
        return [*super().widths, self.nm]

    def forward(self, levels: Levels, one_to_one: bool = False) -> Candidates:
        return super().forward(levels)._replace(prototypes=self.proto(levels[0]))
