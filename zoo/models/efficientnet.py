"""EfficientNet B0 to B7, with torchvision's keys."""

import math
from functools import partial

from trtdsl import Tensor, nn

from .blocks import Residual, SqueezeExcite, conv_bn_act, round_channels
from .spec import ModelSpec, Preprocessing

# Expansion, kernel, stride, outputs, repeats.
STAGES = [
    (1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3), (6, 5, 1, 112, 3), (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]  # fmt: skip


def mbconv(inputs: int, outputs: int, expansion: int, size: int, stride: int, eps: float) -> nn.Module:
    conv, hidden = partial(conv_bn_act, act=nn.SiLU, eps=eps), inputs * expansion
    return Residual(
        "block",
        *([conv(inputs, hidden)] if expansion > 1 else []),
        conv(hidden, hidden, size, stride, hidden),
        SqueezeExcite(hidden, inputs // 4, nn.SiLU, nn.Sigmoid),
        conv(hidden, outputs, act=None),
        skip=stride == 1 and inputs == outputs,
    )


class EfficientNet(nn.Module):
    """A classifier with B0's channels scaled by `width`, and its numbers of blocks by `depth`."""

    def __init__(
        self, width: float, depth: float, num_classes: int = 1000, eps: float = 1e-5, in_channels: int = 3
    ) -> None:
        inputs = round_channels(32 * width)
        self.features = nn.Sequential(conv_bn_act(in_channels, inputs, 3, 2, act=nn.SiLU, eps=eps))
        for expansion, size, stride, channels, repeats in STAGES:
            outputs = round_channels(channels * width)
            rest = (mbconv(outputs, outputs, expansion, size, 1, eps) for _ in range(math.ceil(repeats * depth) - 1))
            self.features.append(nn.Sequential(mbconv(inputs, outputs, expansion, size, stride, eps), *rest))
            inputs = outputs
        self.features.append(conv_bn_act(inputs, 4 * inputs, act=nn.SiLU, eps=eps))
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(4 * inputs, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean(dim=(2, 3)))


efficientnet_b0 = partial(EfficientNet, 1.0, 1.0)
efficientnet_b1 = partial(EfficientNet, 1.0, 1.1)
efficientnet_b2 = partial(EfficientNet, 1.1, 1.2)
efficientnet_b3 = partial(EfficientNet, 1.2, 1.4)
efficientnet_b4 = partial(EfficientNet, 1.4, 1.8)
efficientnet_b5 = partial(EfficientNet, 1.6, 2.2, eps=1e-3)
efficientnet_b6 = partial(EfficientNet, 1.8, 2.6, eps=1e-3)
efficientnet_b7 = partial(EfficientNet, 2.0, 3.1, eps=1e-3)

MODELS = {
    "efficientnet_b0": ModelSpec(efficientnet_b0, Preprocessing(256, 224, "bicubic")),
    "efficientnet_b1": ModelSpec(efficientnet_b1, Preprocessing(255, 240)),
    "efficientnet_b2": ModelSpec(efficientnet_b2, Preprocessing(288, 288, "bicubic")),
    "efficientnet_b3": ModelSpec(efficientnet_b3, Preprocessing(320, 300, "bicubic")),
    "efficientnet_b4": ModelSpec(efficientnet_b4, Preprocessing(384, 380, "bicubic")),
    "efficientnet_b5": ModelSpec(efficientnet_b5, Preprocessing(456, 456, "bicubic")),
    "efficientnet_b6": ModelSpec(efficientnet_b6, Preprocessing(528, 528, "bicubic")),
    "efficientnet_b7": ModelSpec(efficientnet_b7, Preprocessing(600, 600, "bicubic")),
}
