"""EfficientNetV2, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .blocks import Residual, conv_bn_act
from .efficientnet import mbconv
from .spec import SIGNED, ModelSpec, Preprocessing

EPS = 1e-3
STAGES = (1, 1), (4, 2), (4, 2), (4, 2), (6, 1), (6, 2), (6, 1)  # expansion and stride
FUSED_STAGES = 3

conv = partial(conv_bn_act, act=nn.SiLU, eps=EPS)


def block(inputs: int, outputs: int, expansion: int, stride: int, fused: bool) -> nn.Module:
    if not fused:
        return mbconv(inputs, outputs, expansion, 3, stride, EPS)
    hidden = inputs * expansion if expansion > 1 else outputs
    projection = [conv(hidden, outputs, act=None)] if expansion > 1 else []
    return Residual("block", conv(inputs, hidden, 3, stride), *projection, skip=stride == 1 and inputs == outputs)


class EfficientNetV2(nn.Module):
    """A classifier whose stages have `widths` channels and `depths` blocks."""

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], num_classes: int = 1000, in_channels: int = 3
    ) -> None:
        self.features = nn.Sequential(conv(in_channels, widths[0], 3, 2))
        for stage, (inputs, width, depth) in enumerate(zip([widths[0], *widths], widths, depths)):
            (expansion, stride), fused = STAGES[stage], stage < FUSED_STAGES
            rest = (block(width, width, expansion, 1, fused) for _ in range(depth - 1))
            self.features.append(nn.Sequential(block(inputs, width, expansion, stride, fused), *rest))
        self.features.append(conv(widths[-1], 1280))
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(1280, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean(dim=(2, 3)))


efficientnet_v2_s = partial(EfficientNetV2, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15))
efficientnet_v2_m = partial(EfficientNetV2, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5))
efficientnet_v2_l = partial(EfficientNetV2, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7))

MODELS = {
    "efficientnet_v2_s": ModelSpec(efficientnet_v2_s, Preprocessing(384, 384)),
    "efficientnet_v2_m": ModelSpec(efficientnet_v2_m, Preprocessing(480, 480)),
    "efficientnet_v2_l": ModelSpec(efficientnet_v2_l, Preprocessing(480, 480, "bicubic", **SIGNED)),
}
