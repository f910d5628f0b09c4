"""VGG, with and without BatchNorm, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .spec import ModelSpec


class VGG(nn.Module):
    """A classifier of five stages, with `depths` 3x3 convolutions in each. Height and width are static."""

    def __init__(
        self, depths: Sequence[int], num_classes: int = 1000, batch_norm: bool = False, in_channels: int = 3
    ) -> None:
        self.features, inputs = nn.Sequential(), in_channels
        for outputs, depth in zip((64, 128, 256, 512, 512), depths):
            for _ in range(depth):
                norm = [nn.BatchNorm2d(outputs, eps=1e-5)] if batch_norm else []
                self.features.extend([nn.Conv2d(inputs, outputs, 3, padding=1), *norm, nn.ReLU()])
                inputs = outputs
            self.features.append(nn.MaxPool2d(2))
        self.avgpool = nn.AdaptiveAvgPool2d(7)
        self.classifier = nn.Sequential(
            nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Dropout(),
            nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout(),
            nn.Linear(4096, num_classes),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


vgg11 = partial(VGG, (1, 1, 2, 2, 2))
vgg13 = partial(VGG, (2, 2, 2, 2, 2))
vgg16 = partial(VGG, (2, 2, 3, 3, 3))
vgg19 = partial(VGG, (2, 2, 4, 4, 4))
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (partial(vgg, batch_norm=True) for vgg in (vgg11, vgg13, vgg16, vgg19))

MODELS = {
    "vgg11": ModelSpec(vgg11), "vgg13": ModelSpec(vgg13), "vgg16": ModelSpec(vgg16), "vgg19": ModelSpec(vgg19),
    "vgg11_bn": ModelSpec(vgg11_bn), "vgg13_bn": ModelSpec(vgg13_bn),
    "vgg16_bn": ModelSpec(vgg16_bn), "vgg19_bn": ModelSpec(vgg19_bn),
}  # fmt: skip
