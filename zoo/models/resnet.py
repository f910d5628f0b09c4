"""ResNet, ResNeXt and Wide ResNet, with torchvision's keys. It also loads the files of timm and transformers."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .resnet_variants import TRANSFORMERS, Activated, Variable, timm_options
from .spec import ModelSpec, Preprocessing


class BasicBlock(Activated):
    expansion = 1

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 3, stride)
        self.conv2, self.bn2 = conv_bn(width, outputs, 3)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        return self.activation(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(Activated):
    expansion = 4

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 1)
        self.conv2, self.bn2 = conv_bn(width, width, 3, stride, groups)
        self.conv3, self.bn3 = conv_bn(width, outputs, 1)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        return self.activation(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(Variable):
    """A classifier of four stages, with `depths` residual blocks in each. `features` gives the last one's map."""

    def __init__(
        self, block: type, depths: Sequence[int], num_classes: int = 1000, groups: int = 1, width_per_group: int = 64,
        in_channels: int = 3, activation: str = "relu", output_stride: int = 32, downsample_in_bottleneck: bool = False,
        outer_activation: str | None = None,
    ) -> None:  # fmt: skip
        self.conv1, self.bn1 = conv_bn(in_channels, 64, 7, 2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs, stages = 64, []
        for stage, depth in enumerate(depths):
            width, outputs = groups * width_per_group << stage, 64 * block.expansion << stage  # type: ignore[attr-defined]
            first = block(inputs, width, outputs, 2 if stage else 1, groups)
            stages.append(nn.Sequential(first, *(block(outputs, width, outputs, 1, groups) for _ in range(depth - 1))))
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, num_classes)
        self._vary(stages, activation, outer_activation or activation, output_stride, downsample_in_bottleneck)

    def features(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward(self, x: Tensor) -> Tensor:
        x = self.avgpool(self.features(x))
        return self.fc(x.flatten(1) if x.ndim > 2 else x)


def conv_bn(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> tuple[nn.Module, nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs, eps=1e-5)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Identity() if inputs == outputs and stride == 1 else nn.Sequential(*conv_bn(inputs, outputs, 1, stride))


resnet18 = partial(ResNet, BasicBlock, (2, 2, 2, 2))
resnet34 = partial(ResNet, BasicBlock, (3, 4, 6, 3))
resnet50 = partial(ResNet, Bottleneck, (3, 4, 6, 3))
resnet101 = partial(ResNet, Bottleneck, (3, 4, 23, 3))
resnet152 = partial(ResNet, Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = partial(resnet50, groups=32, width_per_group=4)
resnext101_32x8d = partial(resnet101, groups=32, width_per_group=8)
resnext101_64x4d = partial(resnet101, groups=64, width_per_group=4)
wide_resnet50_2 = partial(resnet50, width_per_group=128)
wide_resnet101_2 = partial(resnet101, width_per_group=128)


def infer_preprocessing(source: str, model: ResNet) -> Preprocessing | None:
    from_timm = source.removeprefix("hf://").startswith("timm/resnet")
    return Preprocessing(235, interpolation="bicubic") if from_timm else None


spec = partial(ModelSpec, infer_preprocessing=infer_preprocessing, transformers=TRANSFORMERS, timm_options=timm_options)
MODELS = {
    "resnet18": spec(resnet18, weights="timm/resnet18.a1_in1k"),
    "resnet34": spec(resnet34),
    "resnet50": spec(resnet50, Preprocessing(232), weights="timm/resnet50.a1_in1k"),
    "resnet101": spec(resnet101, Preprocessing(232)),
    "resnet152": spec(resnet152, Preprocessing(232)),
    "resnext50_32x4d": spec(resnext50_32x4d, Preprocessing(232)),
    "resnext101_32x8d": spec(resnext101_32x8d, Preprocessing(232)),
    "resnext101_64x4d": spec(resnext101_64x4d, Preprocessing(232)),
    "wide_resnet50_2": spec(wide_resnet50_2, Preprocessing(232)),
    "wide_resnet101_2": spec(wide_resnet101_2, Preprocessing(232)),
}
