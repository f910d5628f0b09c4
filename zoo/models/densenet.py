"""DenseNet, with torchvision's keys."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

import trtdsl as td
from trtdsl import Tensor, nn

from .spec import ModelSpec
from .spelling import Respelling


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, eps=1e-5)


class DenseBlock(nn.Module):
    def __init__(self, inputs: int, growth: int, depth: int) -> None:
        for index in range(depth):
            width, hidden = inputs + index * growth, 4 * growth
            layer = named(
                norm1=norm(width), relu1=nn.ReLU(), conv1=nn.Conv2d(width, hidden, 1, bias=False),
                norm2=norm(hidden), relu2=nn.ReLU(), conv2=nn.Conv2d(hidden, growth, 3, padding=1, bias=False),
            )  # fmt: skip
            self.add_module(f"denselayer{index + 1}", layer)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = td.cat([x, layer(x)], dim=1)
        return x


class DenseNet(Respelling):
    """A classifier of dense blocks with `depths` layers, each of which adds `growth` channels."""

    spellings = {r"(denselayer\d+\.(?:norm|conv))\.([12])": r"\1\2"}  # the published files have `norm.1` for `norm1`

    def __init__(self, growth: int, depths: Sequence[int], num_classes: int = 1000, in_channels: int = 3) -> None:
        width = 2 * growth
        stem = nn.Conv2d(in_channels, width, 7, 2, 3, bias=False)
        self.features = named(conv0=stem, norm0=norm(width), relu0=nn.ReLU(), pool0=nn.MaxPool2d(3, 2, 1))
        for number, depth in enumerate(depths, 1):
            self.features.add_module(f"denseblock{number}", DenseBlock(width, growth, depth))
            width += depth * growth
            if number < len(depths):
                conv = nn.Conv2d(width, width // 2, 1, bias=False)
                transition = named(norm=norm(width), relu=nn.ReLU(), conv=conv, pool=nn.AvgPool2d(2))
                self.features.add_module(f"transition{number}", transition)
                width //= 2
        self.features.add_module("norm5", norm(width))
        self.classifier = nn.Linear(width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).relu().mean(dim=(2, 3)))


densenet121 = partial(DenseNet, 32, (6, 12, 24, 16))
densenet161 = partial(DenseNet, 48, (6, 12, 36, 24))
densenet169 = partial(DenseNet, 32, (6, 12, 32, 32))
densenet201 = partial(DenseNet, 32, (6, 12, 48, 32))

MODELS = {
    "densenet121": ModelSpec(densenet121),
    "densenet161": ModelSpec(densenet161),
    "densenet169": ModelSpec(densenet169),
    "densenet201": ModelSpec(densenet201),
}
