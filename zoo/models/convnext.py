"""ConvNeXt, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

import trtdsl as td
from trtdsl import Tensor, nn

from .blocks import Permute
from .spec import ModelSpec, Preprocessing


class ChannelNorm(nn.LayerNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        self.layer_scale = nn.Parameter(td.ones(width, 1, 1))
        self.block = nn.Sequential(
            nn.Conv2d(width, width, 7, padding=3, groups=width), Permute(0, 2, 3, 1), nn.LayerNorm(width, eps=1e-6),
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), Permute(0, 3, 1, 2),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer_scale * self.block(x)


class ConvNeXt(nn.Module):
    """A classifier with `depths` blocks in its stages, whose channels start at `width` and double."""

    def __init__(self, width: int, depths: Sequence[int], num_classes: int = 1000, in_channels: int = 3) -> None:
        self.features = nn.Sequential(nn.Sequential(nn.Conv2d(in_channels, width, 4, 4), ChannelNorm(width)))
        for stage, depth in enumerate(depths):
            if stage:
                self.features.append(nn.Sequential(ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, 2)))
                width *= 2
            self.features.append(nn.Sequential(*(Block(width) for _ in range(depth))))
        self.classifier = nn.Sequential(ChannelNorm(width), nn.Flatten(), nn.Linear(width, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean(dim=(2, 3), keepdim=True))


convnext_tiny = partial(ConvNeXt, 96, (3, 3, 9, 3))
convnext_small = partial(ConvNeXt, 96, (3, 3, 27, 3))
convnext_base = partial(ConvNeXt, 128, (3, 3, 27, 3))
convnext_large = partial(ConvNeXt, 192, (3, 3, 27, 3))

MODELS = {
    "convnext_tiny": ModelSpec(convnext_tiny, Preprocessing(236)),
    "convnext_small": ModelSpec(convnext_small, Preprocessing(230)),
    "convnext_base": ModelSpec(convnext_base, Preprocessing(232)),
    "convnext_large": ModelSpec(convnext_large, Preprocessing(232)),
}
