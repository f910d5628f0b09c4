"""ShuffleNet v2, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import conv_bn_act
from .spec import ModelSpec, Preprocessing

conv = partial(conv_bn_act, eps=1e-5)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        def separable(channels: int) -> list[nn.Module]:
            return [*conv(channels, channels, 3, stride, channels, act=None), *conv(channels, half)]

        half, self.stride = outputs // 2, stride
        self.branch1 = nn.Sequential(*separable(inputs)) if stride > 1 else nn.Identity()
        self.branch2 = nn.Sequential(*conv(inputs if stride > 1 else half, half), *separable(half))

    def forward(self, x: Tensor) -> Tensor:
        left, right = (x, x) if self.stride > 1 else x.chunk(2, dim=1)
        return F.channel_shuffle(td.cat([self.branch1(left), self.branch2(right)], dim=1), 2)


class ShuffleNetV2(nn.Module):
    """A classifier of three stages with `widths` channels, and a final convolution with `last`."""

    def __init__(self, widths: Sequence[int], last: int, num_classes: int = 1000, in_channels: int = 3) -> None:
        self.conv1, self.maxpool = conv(in_channels, 24, 3, 2), nn.MaxPool2d(3, 2, 1)
        self.stage2, self.stage3, self.stage4 = (
            nn.Sequential(Unit(inputs, outputs, 2), *(Unit(outputs, outputs, 1) for _ in range(depth - 1)))
            for inputs, outputs, depth in zip((24, *widths), widths, (4, 8, 4))
        )
        self.conv5, self.fc = conv(widths[-1], last), nn.Linear(last, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stage4(self.stage3(self.stage2(self.maxpool(self.conv1(x)))))
        return self.fc(self.conv5(x).mean(dim=(2, 3)))


shufflenet_v2_x0_5 = partial(ShuffleNetV2, (48, 96, 192), 1024)
shufflenet_v2_x1_0 = partial(ShuffleNetV2, (116, 232, 464), 1024)
shufflenet_v2_x1_5 = partial(ShuffleNetV2, (176, 352, 704), 1024)
shufflenet_v2_x2_0 = partial(ShuffleNetV2, (244, 488, 976), 2048)

MODELS = {
    "shufflenet_v2_x0_5": ModelSpec(shufflenet_v2_x0_5),
    "shufflenet_v2_x1_0": ModelSpec(shufflenet_v2_x1_0),
    "shufflenet_v2_x1_5": ModelSpec(shufflenet_v2_x1_5, Preprocessing(232)),
    "shufflenet_v2_x2_0": ModelSpec(shufflenet_v2_x2_0, Preprocessing(232)),
}
