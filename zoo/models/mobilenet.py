"""MobileNet v2 and v3, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .blocks import Activation, Residual, SqueezeExcite, conv_bn_act, round_channels
from .spec import ModelSpec, Preprocessing

# Expansion, outputs, repeats, stride.
V2 = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]

# Kernel, hidden channels, outputs, stride, squeeze-and-excite, activation.
Row = tuple[int, int, int, int, bool, Activation]
RE, HS = nn.ReLU, nn.Hardswish
V3_LARGE: list[Row] = [
    (3, 16, 16, 1, False, RE), (3, 64, 24, 2, False, RE), (3, 72, 24, 1, False, RE), (5, 72, 40, 2, True, RE),
    (5, 120, 40, 1, True, RE), (5, 120, 40, 1, True, RE), (3, 240, 80, 2, False, HS), (3, 200, 80, 1, False, HS),
    (3, 184, 80, 1, False, HS), (3, 184, 80, 1, False, HS), (3, 480, 112, 1, True, HS), (3, 672, 112, 1, True, HS),
    (5, 672, 160, 2, True, HS), (5, 960, 160, 1, True, HS), (5, 960, 160, 1, True, HS),
]  # fmt: skip
V3_SMALL: list[Row] = [
    (3, 16, 16, 2, True, RE), (3, 72, 24, 2, False, RE), (3, 88, 24, 1, False, RE), (5, 96, 40, 2, True, HS),
    (5, 240, 40, 1, True, HS), (5, 240, 40, 1, True, HS), (5, 120, 48, 1, True, HS), (5, 144, 48, 1, True, HS),
    (5, 288, 96, 2, True, HS), (5, 576, 96, 1, True, HS), (5, 576, 96, 1, True, HS),
]  # fmt: skip


class MobileNetV2(nn.Module):
    """A classifier of inverted residual blocks, whose channels `width_mult` scales."""

    def __init__(self, num_classes: int = 1000, width_mult: float = 1.0, in_channels: int = 3) -> None:
        conv = partial(conv_bn_act, act=nn.ReLU6, eps=1e-5)
        inputs, last = round_channels(32 * width_mult), round_channels(1280 * max(1, width_mult))
        self.features = nn.Sequential(conv(in_channels, inputs, 3, 2))
        for expansion, channels, repeats, first_stride in V2:
            for stride in [first_stride] + [1] * (repeats - 1):
                hidden, outputs = inputs * expansion, round_channels(channels * width_mult)
                layers = [conv(inputs, hidden)] if expansion > 1 else []
                layers += [conv(hidden, hidden, 3, stride, hidden), *conv(hidden, outputs, act=None)]
                self.features.append(Residual("conv", *layers, skip=stride == 1 and inputs == outputs))
                inputs = outputs
        self.features.append(conv(inputs, last))
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(last, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean(dim=(2, 3)))


class MobileNetV3(nn.Module):
    """A classifier with an inverted residual block for each of `rows`, and a head of `last` hidden units."""

    def __init__(self, rows: Sequence[Row], last: int, num_classes: int = 1000, in_channels: int = 3) -> None:
        conv, inputs = partial(conv_bn_act, eps=1e-3), 16
        self.features = nn.Sequential(conv(in_channels, inputs, 3, 2, act=HS))
        for size, hidden, outputs, stride, excite, act in rows:
            layers: list[nn.Module] = [conv(inputs, hidden, act=act)] if hidden != inputs else []
            layers.append(conv(hidden, hidden, size, stride, hidden, act))
            if excite:
                layers.append(SqueezeExcite(hidden, round_channels(hidden // 4), nn.ReLU, nn.Hardsigmoid))
            layers.append(conv(hidden, outputs, act=None))
            self.features.append(Residual("block", *layers, skip=stride == 1 and inputs == outputs))
            inputs = outputs
        self.features.append(conv(inputs, 6 * inputs, act=HS))
        self.classifier = nn.Sequential(nn.Linear(6 * inputs, last), HS(), nn.Dropout(), nn.Linear(last, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean(dim=(2, 3)))


mobilenet_v2 = MobileNetV2
mobilenet_v3_small = partial(MobileNetV3, V3_SMALL, 1024)
mobilenet_v3_large = partial(MobileNetV3, V3_LARGE, 1280)

MODELS = {
    "mobilenet_v2": ModelSpec(mobilenet_v2, Preprocessing(232)),
    "mobilenet_v3_large": ModelSpec(mobilenet_v3_large, Preprocessing(232)),
    "mobilenet_v3_small": ModelSpec(mobilenet_v3_small),
}
