"""Real-ESRGAN's two generators, with BasicSR's keys. It also loads the files of the first ESRGAN."""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .records.shapes import by_own_keys
from .spec import UNIT, ModelSpec, Preprocessing
from .spelling import Respelling, count, stored

GROWTH = 32

conv = partial(nn.Conv2d, kernel_size=3, padding=1)
leaky = partial(F.leaky_relu, negative_slope=0.2)


class DenseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        for n in range(5):
            self.add_module(f"conv{n + 1}", conv(width + n * GROWTH, GROWTH if n < 4 else width))

    def forward(self, x: Tensor) -> Tensor:
        (*layers, last), maps = self.children(), [x]
        for layer in layers:
            maps.append(leaky(layer(td.cat(maps, dim=1))))
        return x + 0.2 * last(td.cat(maps, dim=1))


class RRDB(nn.Module):
    def __init__(self, width: int) -> None:
        self.rdb1, self.rdb2, self.rdb3 = (DenseBlock(width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.2 * self.rdb3(self.rdb2(self.rdb1(x)))


class RRDBNet(Respelling):
    """Takes RGB from 0 to 1, and returns it `scale` times as large: 4, 2 or 1. The result isn't clipped."""

    spellings = {
        r"\b(model\.1\.sub|RRDB_trunk)\.(\d+)\.RDB(\d)\.(conv\d)(\.0)?": r"body.\2.rdb\3.\4",
        r"\b(model\.1\.sub\.\d+|trunk_conv)\.": "conv_body.",
        r"\bmodel\.0\.": "conv_first.",
        r"\b(model\.3|upconv1)\.": "conv_up1.",
        r"\b(model\.6|upconv2)\.": "conv_up2.",
        r"\b(model\.8|HRconv)\.": "conv_hr.",
        r"\bmodel\.10\.": "conv_last.",
    }

    def __init__(self, scale: int = 4, depth: int = 23, width: int = 64) -> None:
        if scale not in (1, 2, 4):
            raise td.ArgumentError(f"realesrgan's scale is 1, 2 or 4, but got {scale!r}")
        self.scale, self.fold = scale, 4 // scale  # it always enlarges by 4, so a smaller scale first folds pixels
        self.conv_first = conv(3 * self.fold**2, width)
        self.body = nn.Sequential(*(RRDB(width) for _ in range(depth)))
        self.conv_body, self.conv_up1, self.conv_up2, self.conv_hr = (conv(width, width) for _ in range(4))
        self.conv_last = conv(width, 3)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if self.fold > 1:
            x = F.pixel_unshuffle(F.pad(x, (0, -width % self.fold, 0, -height % self.fold), "reflect"), self.fold)
        x = self.conv_first(x)
        x = x + self.conv_body(self.body(x))
        for layer in self.conv_up1, self.conv_up2:
            x = leaky(layer(F.interpolate(x, scale_factor=2)))
        x = self.conv_last(leaky(self.conv_hr(x)))
        return x[..., : height * self.scale, : width * self.scale] if self.fold > 1 else x


class Compact(nn.Module):
    """SRVGGNetCompact, the small generator. It takes and returns what `RRDBNet` does, at any whole `scale`."""

    def __init__(self, scale: int = 4, depth: int = 32, width: int = 64) -> None:
        layers = (layer for inputs in [3] + [width] * depth for layer in (conv(inputs, width), nn.PReLU(width)))
        self.scale, self.body = scale, nn.Sequential(*layers, conv(width, 3 * scale**2))
        self.upsampler = nn.PixelShuffle(scale)

    def forward(self, x: Tensor) -> Tensor:
        return self.upsampler(self.body(x)) + F.interpolate(x, scale_factor=self.scale)


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    state = by_own_keys(RRDBNet(depth=1), state)
    if (weight := state.get("conv_first.weight")) is None or (bias := state.get("conv_first.bias")) is None:
        return {}
    scale = {12: 2, 48: 1}.get(weight.size // (9 * bias.size), 4)
    return {"scale": scale, "depth": count(state, r"body\.\d+"), "width": bias.size}


def compact_options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    last = max((int(found[1]) for key in state if (found := re.search(r"\bbody\.(\d+)\.bias$", key))), default=0)
    if (stem := stored(state, "body.0.bias")) is None or (head := stored(state, f"body.{last}.bias")) is None:
        return {}
    return {"scale": max(1, math.isqrt(head.size // 3)), "depth": last // 2 - 1, "width": stem.size}


spec = partial(
    ModelSpec,
    preprocessing=Preprocessing(size="8:256:256", **UNIT),
    task="upscaling",
    checkpoint_format="a Real-ESRGAN .pth",
)
MODELS = {
    "realesrgan": spec(RRDBNet, infer_options=options_in),
    "realesrgan_compact": spec(Compact, infer_options=compact_options_in),
}
