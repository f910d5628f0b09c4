"""ResNet, ResNeXt and Wide ResNet, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .spec import ModelSpec, Preprocessing


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 3, stride)
        self.conv2, self.bn2 = conv_bn(width, outputs, 3)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 1)
        self.conv2, self.bn2 = conv_bn(width, width, 3, stride, groups)
        self.conv3, self.bn3 = conv_bn(width, outputs, 1)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        y = self.bn2(self.conv2(y)).relu()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu()


class ResNet(nn.Module):
    """A classifier of four stages, with `depths` residual blocks in each. `features` gives the last one's map."""

    def __init__(
        self, block: type, depths: Sequence[int], num_classes: int = 1000, groups: int = 1, width_per_group: int = 64
    ) -> None:
        self.conv1, self.bn1 = conv_bn(3, 64, 7, 2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs, stages = 64, []
        for stage, depth in enumerate(depths):
            width, outputs = groups * width_per_group << stage, 64 * block.expansion << stage  # type: ignore[attr-defined]
            first = block(inputs, width, outputs, 2 if stage else 1, groups)
            stages.append(nn.Sequential(first, *(block(outputs, width, outputs, 1, groups) for _ in range(depth - 1))))
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, num_classes)

    def features(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.features(x).mean(dim=(2, 3)))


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


spec = partial(ModelSpec, infer_preprocessing=infer_preprocessing)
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
