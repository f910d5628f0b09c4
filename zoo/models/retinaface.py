"""RetinaFace, with the keys of facexlib and biubug6/Pytorch_Retinaface."""

from functools import partial
from itertools import pairwise

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import Activation, conv_bn_act
from .resnet import Bottleneck, ResNet
from .selection import Selection
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling

leaky = partial(nn.LeakyReLU, 0.1)


class ResNetBody(ResNet):
    widths = 512, 1024, 2048

    def __init__(self) -> None:
        super().__init__(Bottleneck, (3, 4, 6, 3))
        del self.fc

    def forward(self, x: Tensor) -> list[Tensor]:  # type: ignore[override]
        return self.stages(x)[1:]


class MobileNetBody(nn.Module):
    """MobileNet v1 at a quarter of its width."""

    widths = 64, 128, 256

    def __init__(self) -> None:
        blocks = []
        for a, b in pairwise([8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]):
            depthwise = conv_bn_act(a, a, 3, 2 if 8 < a < b else 1, groups=a, act=leaky)
            blocks.append(nn.Sequential(*depthwise, *conv_bn_act(a, b, act=leaky)))
        self.stage1 = nn.Sequential(conv_bn_act(3, 8, 3, 2, act=leaky), *blocks[:5])
        self.stage2, self.stage3 = nn.Sequential(*blocks[5:11]), nn.Sequential(*blocks[11:])

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in (self.stage1, self.stage2, self.stage3)]


class Pyramid(nn.Module):
    def __init__(self, inputs: tuple[int, ...], width: int, act: Activation) -> None:
        self.output1, self.output2, self.output3 = (conv_bn_act(n, width, act=act) for n in inputs)
        self.merge1, self.merge2 = (conv_bn_act(width, width, 3, act=act) for _ in range(2))

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        coarse = self.output3(coarse)
        middle = self.merge2(self.output2(middle) + F.interpolate(coarse, middle.shape[2:]))
        return self.merge1(self.output1(fine) + F.interpolate(middle, fine.shape[2:])), middle, coarse


class Context(nn.Module):
    """SSH's module, whose branches see 3, 5 and 7 cells. The keys' mixed case is upstream's."""

    def __init__(self, width: int, act: Activation) -> None:
        conv, n = partial(conv_bn_act, size=3, act=None), width // 4
        self.conv3X3 = conv(width, 2 * n)
        self.conv5X5_1, self.conv5X5_2 = conv(width, n, act=act), conv(n, n)
        self.conv7X7_2, self.conv7x7_3 = conv(n, n, act=act), conv(n, n)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv5X5_1(x)
        return td.cat([self.conv3X3(x), self.conv5X5_2(y), self.conv7x7_3(self.conv7X7_2(y))], dim=1).relu()


class Head(nn.Module):
    def __init__(self, width: int, values: int) -> None:
        self.conv1x1, self.values = nn.Conv2d(width, 2 * values, 1), values

    def forward(self, x: Tensor) -> Tensor:
        return self.conv1x1(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.values)


def priors(x: Tensor, level: int) -> Tensor:
    """The centre's x and y and the side, in pixels, of the two squares in each cell of a map: (squares, 3)."""
    (height, width), half_stride = x.shape[2:], 4 << level
    index = td.arange(height * width * 2)
    column, row = index // 2 % width, index // 2 // width
    side = (index % 2 + 1) * (16 << 2 * level)
    return td.stack([(2 * column + 1) * half_stride, (2 * row + 1) * half_stride, side], dim=1)


class RetinaFace(Respelling):
    """Takes RGB from 0 to 255 less (123, 117, 104), of any size. Returns count, boxes, scores, classes and keypoints.

    The keypoints are x and y of the eyes, the nose and the mouth's corners, each pair from the image's left.
    With `nms=False` it returns boxes, scores and keypoints for every prior.
    """

    task, stride, num_classes, names = "pose", 1, 1, ["face"]
    spellings = {r"\bbody\.fc\.": None}  # the backbone's classifier, which never runs

    def __init__(
        self, backbone: str, nms: bool = True, score_threshold: float = 0.8, iou_threshold: float = 0.4,
        max_detections: int = 750, plain: bool = False,
    ) -> None:  # fmt: skip
        if backbone not in ("resnet50", "mobilenet"):
            raise td.ArgumentError(f"RetinaFace's backbone is 'resnet50' or 'mobilenet', but got {backbone!r}")
        is_small = backbone == "mobilenet"
        width, act = (64, leaky) if is_small else (256, nn.ReLU)
        self.body = MobileNetBody() if is_small else ResNetBody()
        self.fpn = Pyramid(self.body.widths, width, act)
        self.ssh1, self.ssh2, self.ssh3 = (Context(width, act) for _ in range(3))
        self.ClassHead, self.BboxHead, self.LandmarkHead = (
            nn.ModuleList([Head(width, values) for _ in range(3)]) for values in (2, 4, 10)
        )
        self.nms, self.selection = nms, Selection(score_threshold, iou_threshold, max_detections, plain)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        pyramid = self.fpn(*self.body(x.flip(1)))  # it was trained on BGR
        maps = [context(x) for context, x in zip((self.ssh1, self.ssh2, self.ssh3), pyramid)]
        # In float32, since fp16 would round the coordinates.
        logits, offsets, points = (
            td.cat([head(x) for head, x in zip(heads, maps)], dim=1).float()
            for heads in (self.ClassHead, self.BboxHead, self.LandmarkHead)
        )
        centres, sides = td.cat([priors(x, level) for level, x in enumerate(maps)]).float().split(2, dim=1)
        step = 0.1 * sides
        middles, halves = centres + offsets[..., :2] * step, (0.2 * offsets[..., 2:]).exp() * (sides / 2)
        boxes = td.cat([middles - halves, middles + halves], dim=2)
        scores = (logits[..., 1] - logits[..., 0]).sigmoid()
        keypoints = centres[:, None] + points.unflatten(2, (5, 2)) * step[:, None]
        if not self.nms:
            return {"boxes": boxes, "scores": scores, "keypoints": keypoints}
        return self.selection.suppressed(boxes, scores, td.zeros_like(scores).int(), keypoints=keypoints)


MODELS = {
    f"retinaface_{backbone}": ModelSpec(
        partial(RetinaFace, backbone),
        Preprocessing(size=640, mean=(123 / 255, 117 / 255, 104 / 255), std=(1 / 255,) * 3),
        task="face_detection",
        checkpoint_format="a facexlib or Pytorch_Retinaface .pth",
        hand_written=True,
    )
    for backbone in ("resnet50", "mobilenet")
}
