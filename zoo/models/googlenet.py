"""GoogLeNet, with torchvision's keys. The auxiliary heads only serve training, so loading drops them."""

from typing import Any

import trtdsl as td
from trtdsl import Tensor, nn

from .blocks import Inline
from .spec import SIGNED, ModelSpec, Preprocessing
from .spelling import Respelling


class Conv(nn.Module):
    """It keeps the size, apart from the stride, unless `pad` is false."""

    def __init__(self, inputs: int, outputs: int, size: Any = 1, stride: int = 1, pad: bool = True) -> None:
        height, width = (size, size) if isinstance(size, int) else size
        self.conv = nn.Conv2d(inputs, outputs, size, stride, (height // 2, width // 2) if pad else 0, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x)).relu()


def to_signed(x: Tensor) -> Tensor:
    """From ImageNet's normalisation to pixels from -1 to 1, which Google's weights were trained on."""
    mean, std = td.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return x * (2 * std) + (2 * mean - 1)


class Inception(nn.Module):
    def __init__(self, inputs: int, first: int, second: tuple[int, int], third: tuple[int, int], pooled: int) -> None:
        self.branch1 = Conv(inputs, first)
        self.branch2 = nn.Sequential(Conv(inputs, second[0]), Conv(*second, 3))
        self.branch3 = nn.Sequential(Conv(inputs, third[0]), Conv(*third, 3))  # 5 in the paper, 3 in the weights
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, 1, 1), Conv(inputs, pooled))

    def forward(self, x: Tensor) -> Tensor:
        return td.cat([branch(x) for branch in self.children()], dim=1)


class GoogLeNet(Respelling):
    """A classifier that takes pixels from -1 to 1 or, with `transform_input`, normalised as for ImageNet."""

    spellings = {r"\baux[12]\.": None}
    maxpool1 = maxpool2 = maxpool3 = Inline(nn.MaxPool2d(3, 2, ceil_mode=True))
    maxpool4 = Inline(nn.MaxPool2d(2, 2, ceil_mode=True))

    def __init__(self, num_classes: int = 1000, transform_input: bool = False, in_channels: int = 3) -> None:
        self.transform_input = transform_input
        self.conv1, self.conv2, self.conv3 = Conv(in_channels, 64, 7, 2), Conv(64, 64), Conv(64, 192, 3)
        self.inception3a = Inception(192, 64, (96, 128), (16, 32), 32)
        self.inception3b = Inception(256, 128, (128, 192), (32, 96), 64)
        self.inception4a = Inception(480, 192, (96, 208), (16, 48), 64)
        self.inception4b = Inception(512, 160, (112, 224), (24, 64), 64)
        self.inception4c = Inception(512, 128, (128, 256), (24, 64), 64)
        self.inception4d = Inception(512, 112, (144, 288), (32, 64), 64)
        self.inception4e = Inception(528, 256, (160, 320), (32, 128), 128)
        self.inception5a = Inception(832, 256, (160, 320), (32, 128), 128)
        self.inception5b = Inception(832, 384, (192, 384), (48, 128), 128)
        self.fc = nn.Linear(1024, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(to_signed(x) if self.transform_input else x)
        x = self.conv3(self.conv2(self.maxpool1(x)))
        x = self.inception3b(self.inception3a(self.maxpool2(x)))
        x = self.inception4b(self.inception4a(self.maxpool3(x)))
        x = self.inception4e(self.inception4d(self.inception4c(x)))
        x = self.inception5b(self.inception5a(self.maxpool4(x)))
        return self.fc(x.mean(dim=(2, 3)))


googlenet = GoogLeNet


def without_aux(model: Any) -> dict[str, Any]:
    return {"aux_logits": False, "init_weights": False, "transform_input": model.transform_input}


MODELS = {"googlenet": ModelSpec(googlenet, Preprocessing(**SIGNED), torchvision_options=without_aux)}
