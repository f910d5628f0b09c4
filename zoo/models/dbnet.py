"""DBNet, which finds the words in an image, with docTR's keys."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn

from . import mobilenet, resnet
from .blocks import conv_bn_act
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, stored

conv = partial(conv_bn_act, eps=1e-5)


def enlarge(factor: int) -> nn.Module:
    return nn.Upsample(scale_factor=factor, mode="bilinear", align_corners=True)


class Pyramid(nn.Module):
    def __init__(self, widths: Sequence[int], width: int) -> None:
        self.in_branches = nn.ModuleList(conv(inputs, width) for inputs in widths)
        self.upsample = enlarge(2)
        self.out_branches = nn.ModuleList(nn.Sequential(*conv(width, width // 4, 3), enlarge(2**n)) for n in range(4))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        levels = [branch(x) for branch, x in zip(self.in_branches, maps)]
        for n in 2, 1, 0:
            levels[n] = levels[n] + self.upsample(levels[n + 1])
        return td.cat([branch(x) for branch, x in zip(self.out_branches, levels)], dim=1)


class DBNet(Respelling):
    """Returns the chance that each pixel is in the core of a word: (batch, classes, height, width).

    Height and width are multiples of 32. `taps` has the channels of the backbone's layers at strides 4 to 32.
    """

    spellings = {r"\bthresh_head\.": None}  # only training runs it

    def __init__(
        self, backbone: Callable[[], nn.Module], taps: Mapping[str, int], num_classes: int = 1, width: int = 256
    ) -> None:
        self.feat_extractor, self.taps = backbone(), tuple(taps)
        self.fpn, hidden = Pyramid(list(taps.values()), width), width // 4
        self.prob_head = nn.Sequential(
            *conv(width, hidden, 3),
            nn.ConvTranspose2d(hidden, hidden, 2, 2, bias=False), nn.BatchNorm2d(hidden, eps=1e-5), nn.ReLU(),
            nn.ConvTranspose2d(hidden, num_classes, 2, 2),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        maps = {name: (x := layer(x)) for name, layer in self.feat_extractor.named_children()}
        return self.prob_head(self.fpn([maps[name] for name in self.taps])).sigmoid()


def on_resnet(classifier: Callable[[], resnet.ResNet], width: int) -> Callable[..., DBNet]:
    taps = {f"layer{n + 1}": width << n for n in range(4)}

    def backbone() -> nn.Module:
        layers = dict(classifier().named_children(), relu=nn.ReLU())
        return nn.Sequential({name: layers[name] for name in ("conv1", "bn1", "relu", "maxpool", *taps)})

    return partial(DBNet, backbone, taps)


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    norm, head = stored(state, "fpn.in_branches.0.1.bias"), stored(state, "prob_head.6.bias")
    return {} if norm is None or head is None else {"num_classes": head.size, "width": norm.size}


db_resnet34, db_resnet50 = on_resnet(resnet.resnet34, 64), on_resnet(resnet.resnet50, 256)
db_mobilenet_v3_large = partial(
    DBNet, lambda: mobilenet.mobilenet_v3_large().features, {"3": 24, "6": 40, "12": 112, "16": 960}
)

spec = partial(
    ModelSpec,
    preprocessing=Preprocessing(size=1024, mean=(0.798, 0.785, 0.772), std=(0.264, 0.2749, 0.287)),
    task="text_detection",
    checkpoint_format="a docTR .pt",
    infer_options=options_in,
)
MODELS = {
    "db_resnet34": spec(db_resnet34),
    "db_resnet50": spec(db_resnet50),
    "db_mobilenet_v3_large": spec(db_mobilenet_v3_large),
}
