"""MNASNet, with torchvision's keys."""

from functools import partial

from trtdsl import Tensor, nn

from .blocks import Residual, conv_bn_act, round_channels
from .spec import ModelSpec, Preprocessing

# Expansion, kernel, stride, outputs, repeats.
STAGES = [
    (3, 3, 2, 24, 3), (3, 5, 2, 40, 3), (6, 5, 2, 80, 3), (6, 3, 1, 96, 2), (6, 5, 2, 192, 4), (6, 3, 1, 320, 1),
]  # fmt: skip
conv = partial(conv_bn_act, eps=1e-5)


def separable(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [*conv(inputs, inputs, size, stride, inputs), *conv(inputs, outputs, act=None)]


def inverted(inputs: int, outputs: int, expansion: int, size: int, stride: int) -> nn.Module:
    layers = *conv(inputs, inputs * expansion), *separable(inputs * expansion, outputs, size, stride)
    return Residual("layers", *layers, skip=stride == 1 and inputs == outputs)


class MNASNet(nn.Module):
    """A classifier of inverted residual blocks, whose channels `alpha` scales."""

    def __init__(self, alpha: float, num_classes: int = 1000, in_channels: int = 3) -> None:
        stem, inputs = round_channels(32 * alpha), round_channels(16 * alpha)
        self.layers = nn.Sequential(*conv(in_channels, stem, 3, 2), *separable(stem, inputs, 3, 1))
        for expansion, size, stride, channels, repeats in STAGES:
            outputs = round_channels(channels * alpha)
            rest = (inverted(outputs, outputs, expansion, size, 1) for _ in range(repeats - 1))
            self.layers.append(nn.Sequential(inverted(inputs, outputs, expansion, size, stride), *rest))
            inputs = outputs
        self.layers.extend(conv(inputs, 1280))
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(1280, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.layers(x).mean(dim=(2, 3)))


mnasnet0_5, mnasnet0_75, mnasnet1_0, mnasnet1_3 = (partial(MNASNet, alpha) for alpha in (0.5, 0.75, 1.0, 1.3))

MODELS = {
    "mnasnet0_5": ModelSpec(mnasnet0_5),
    "mnasnet0_75": ModelSpec(mnasnet0_75, Preprocessing(232)),
    "mnasnet1_0": ModelSpec(mnasnet1_0),
    "mnasnet1_3": ModelSpec(mnasnet1_3, Preprocessing(232)),
}
