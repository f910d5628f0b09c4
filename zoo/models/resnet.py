"""ResNet, ResNeXt and Wide ResNet, with torchvision's keys. It also loads the files of timm and transformers."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn

from . import blocks
from .blocks import Inline
from .records.config import Config, Reader
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, count

# From the keys of transformers' ResNet.
SPELLINGS: dict[str, str | None] = {
    r"\b(resnet\.)?embedder\.embedder\.convolution": "conv1",
    r"\b(resnet\.)?embedder\.embedder\.normalization": "bn1",
    r"\b(resnet\.)?embedder\.embedder\.activation": "relu",
    r"\b(resnet\.)?embedder\.pooler": "maxpool",
    r"\bresnet\.pooler": "avgpool",
    **{rf"\b(resnet\.)?encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(4)},
    **{rf"\.layer\.{n}\.convolution": f".conv{n + 1}" for n in range(3)},
    **{rf"\.layer\.{n}\.normalization": f".bn{n + 1}" for n in range(3)},
    r"\.layer\.2\.activation": None,  # a block's last convolution has an Identity
    r"\.layer\.[01]\.activation": ".relu",
    r"\.shortcut\.convolution": ".downsample.0",
    r"\.shortcut\.normalization": ".downsample.1",
}


class BasicBlock(nn.Module):
    expansion = 1
    relu, activation = Inline(nn.ReLU()), Inline(nn.ReLU(), like="relu")

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 3, stride)
        self.conv2, self.bn2 = conv_bn(width, outputs, 3)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        return self.activation(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4
    relu, activation = Inline(nn.ReLU()), Inline(nn.ReLU(), like="relu")

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        self.conv1, self.bn1 = conv_bn(inputs, width, 1)
        self.conv2, self.bn2 = conv_bn(width, width, 3, stride, groups)
        self.conv3, self.bn3 = conv_bn(width, outputs, 1)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        return self.activation(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(Respelling):
    """A classifier of four stages, with `depths` residual blocks in each. `features` gives the last one's map.

    `output_stride` 16 or 8 dilates the last stage or two in place of their strides, as `replace_stride_with_dilation`
    does in torchvision. `downsample_in_bottleneck` moves a bottleneck's stride to its first convolution.
    `outer_activation` replaces `activation` in the stem and after each sum, as transformers' `hidden_act` does.
    """

    spellings = SPELLINGS
    relu, avgpool = Inline(nn.ReLU()), Inline(nn.AdaptiveAvgPool2d(1), lambda x: x.mean(dim=(2, 3)))

    def __init__(
        self,
        block: type,
        depths: Sequence[int],
        num_classes: int = 1000,
        groups: int = 1,
        width_per_group: int = 64,
        in_channels: int = 3,
        activation: str = "relu",
        output_stride: int = 32,
        downsample_in_bottleneck: bool = False,
        outer_activation: str | None = None,
    ) -> None:
        if output_stride not in (8, 16, 32):
            raise td.ArgumentError(f"output_stride must be 8, 16 or 32, but got {output_stride!r}")
        self.conv1, self.bn1 = conv_bn(in_channels, 64, 7, 2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs, stages = 64, []
        for stage, depth in enumerate(depths):
            width, outputs = groups * width_per_group << stage, 64 * block.expansion << stage  # type: ignore[attr-defined]
            dilation = (4 << stage) // output_stride
            first = block(inputs, width, outputs, 2 if stage and dilation < 2 else 1, groups)
            if downsample_in_bottleneck and block is Bottleneck:
                first.conv1.stride, first.conv2.stride = first.conv2.stride, first.conv1.stride
            stages.append(nn.Sequential(first, *(block(outputs, width, outputs, 1, groups) for _ in range(depth - 1))))
            if dilation > 1:
                dilate(stages[-1], dilation)
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, num_classes)
        self.is_basic, outer = block is BasicBlock, outer_activation or activation
        if outer != "relu":
            self.add_module("relu", blocks.activation(outer))
        for each in (each for stage in stages for each in stage):
            if activation != "relu":
                each.add_module("relu", blocks.activation(activation))
            if outer != activation:
                each.add_module("activation", blocks.activation(outer))

    def respell(self, key: str | None) -> str | None:
        if key is None or (self.is_basic and ".layer.1.activation." in key):  # an Identity
            return None
        # transformers' head is Flatten and Linear, which a model that was saved whole brings along.
        head = r"\bclassifier\.(1\.)?" if isinstance(vars(self).get("fc"), nn.Linear) else r"\bclassifier\."
        return super().respell(re.sub(head, "fc.", key))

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


def dilate(stage: nn.Module, dilation: int) -> None:
    """The convolution that would have had the stride keeps the dilation of the stage before."""
    wide = [layer for layer in stage.modules() if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3)]
    for index, layer in enumerate(wide):
        layer.dilation = layer.padding = (dilation if index else dilation // 2,) * 2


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


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    depths = [count(state, rf"encoder\.stages\.{stage}\.layers\.\d+") for stage in range(4)]
    return {"depths": depths} if all(depths) else None


def options_of(config: Config) -> dict[str, Any]:
    config.require(downsample_in_first_stage=False)
    return config.options(
        outer_activation=("hidden_act", "relu"), downsample_in_bottleneck=("downsample_in_bottleneck", False)
    )


def timm_options(arguments: Config, field: str) -> dict[str, Any]:
    if field not in ("act_layer", "output_stride"):
        arguments.refuse(field, "lacks it")
    return arguments.options(activation=("act_layer", "relu"), output_stride=("output_stride", 32))


spec = partial(
    ModelSpec,
    infer_preprocessing=infer_preprocessing,
    transformers=Reader("resnet", sizes_in, options_of),
    timm_options=timm_options,
)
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
