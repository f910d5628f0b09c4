"""U-Net for segmentation, with the keys of milesial/Pytorch-UNet."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import Residual, conv_bn_act
from .spec import UNIT, ModelSpec, Preprocessing
from .spelling import stored


def double_conv(inputs: int, hidden: int, outputs: int, bias: bool) -> nn.Module:
    conv = partial(conv_bn_act, size=3, eps=1e-5, bias=bias)
    return Residual("double_conv", *conv(inputs, hidden), *conv(hidden, outputs), skip=False)


def down(inputs: int, outputs: int, bias: bool) -> nn.Module:
    return Residual("maxpool_conv", nn.MaxPool2d(2), double_conv(inputs, outputs, outputs, bias), skip=False)


class Up(nn.Module):
    def __init__(self, width: int, outputs: int, bilinear: bool, bias: bool) -> None:
        self.up = nn.UpsamplingBilinear2d(scale_factor=2) if bilinear else nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.conv = double_conv(2 * width, width, outputs, bias)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        # Pooling dropped the last row or column of an odd size.
        x = F.pad(self.up(x), (0, skip.shape[3] % 2, 0, skip.shape[2] % 2))
        return self.conv(td.cat([skip, x], dim=1))


class UNet(nn.Module):
    """Takes RGB from 0 to 1, at least 16 pixels a side, and returns logits (batch, classes, height, width)."""

    def __init__(
        self, num_classes: int = 2, bilinear: bool = False, width: int = 64, bias: bool = False, in_channels: int = 3
    ) -> None:
        widths = [width << level for level in range(5)]
        # Bilinear upsampling keeps the channels, so whatever feeds it has half as many.
        returned = [width, *(n // 2 if bilinear else n for n in widths[1:])]
        self.inc = double_conv(in_channels, width, width, bias)
        self.down1, self.down2, self.down3, self.down4 = map(
            partial(down, bias=bias), widths, [*widths[1:4], returned[4]]
        )
        self.up1, self.up2, self.up3, self.up4 = (Up(widths[n], returned[n], bilinear, bias) for n in (3, 2, 1, 0))
        self.outc = nn.ModuleDict({"conv": nn.Conv2d(width, num_classes, 1)})

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.inc(x)]
        for stage in self.down1, self.down2, self.down3, self.down4:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        for stage in self.up1, self.up2, self.up3, self.up4:
            x = stage(x, skips.pop())
        return self.outc["conv"](x)


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    stem, head = stored(state, "inc.double_conv.1.bias"), stored(state, "outc.conv.bias")
    if stem is None or head is None:
        return {}
    bilinear = stored(state, "up1.up.weight") is None
    bias = stored(state, "inc.double_conv.0.bias") is not None  # older checkpoints have one before each BatchNorm
    return {"num_classes": head.size, "bilinear": bilinear, "width": stem.size, "bias": bias}


unet = UNet

MODELS = {
    "unet": ModelSpec(
        unet,
        Preprocessing(size=512, interpolation="bicubic", **UNIT),
        task="segmentation",
        checkpoint_format="a Pytorch-UNet .pth",
        infer_options=options_in,
        hand_written=True,
    )
}
