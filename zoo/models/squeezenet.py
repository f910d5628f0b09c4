"""SqueezeNet 1.0 and 1.1, with torchvision's keys."""

from collections.abc import Collection
from functools import partial

import trtdsl as td
from trtdsl import Tensor, nn

from .blocks import Inline
from .spec import ModelSpec


class Fire(nn.Module):
    squeeze_activation = expand1x1_activation = expand3x3_activation = Inline(nn.ReLU())

    def __init__(self, inputs: int, squeezed: int) -> None:
        self.squeeze = nn.Conv2d(inputs, squeezed, 1)
        self.expand1x1 = nn.Conv2d(squeezed, 4 * squeezed, 1)
        self.expand3x3 = nn.Conv2d(squeezed, 4 * squeezed, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze_activation(self.squeeze(x))
        return td.cat(
            [self.expand1x1_activation(self.expand1x1(x)), self.expand3x3_activation(self.expand3x3(x))], dim=1
        )


class SqueezeNet(nn.Module):
    """A classifier of eight Fire blocks, with pooling before those whose index is in `pool_before`."""

    def __init__(
        self, stem: int, stem_size: int, pool_before: Collection[int], num_classes: int = 1000, in_channels: int = 3
    ) -> None:
        self.features, inputs = nn.Sequential(nn.Conv2d(in_channels, stem, stem_size, 2), nn.ReLU()), stem
        for index, squeezed in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
            if index in pool_before:
                self.features.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            self.features.append(Fire(inputs, squeezed))
            inputs = 8 * squeezed
        self.classifier = nn.Sequential(
            nn.Dropout(), nn.Conv2d(inputs, num_classes, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x)).flatten(1)


squeezenet1_0 = partial(SqueezeNet, 96, 7, (0, 3, 7))
squeezenet1_1 = partial(SqueezeNet, 64, 3, (0, 2, 4))

MODELS = {"squeezenet1_0": ModelSpec(squeezenet1_0), "squeezenet1_1": ModelSpec(squeezenet1_1)}
