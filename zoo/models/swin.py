"""The Swin Transformer, with torchvision's keys. Height and width are static; feature maps have channels last."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import Permute, mlp
from .spec import ModelSpec, Preprocessing

WINDOW, HEAD = 7, 32  # a window's side, and the channels of each head


def pad_to(x: Tensor, multiple: int) -> Tensor:
    below, right = -x.shape[1] % multiple, -x.shape[2] % multiple
    return F.pad(x, (0, 0, 0, right, 0, below)) if below or right else x


def seams(height: int, width: int, shifts: Sequence[int]) -> np.ndarray:
    """(windows, 1, cells, cells): a penalty on pairs of cells that only the cyclic shift made neighbours."""
    rows, columns = (np.arange(size) >= size - shift for size, shift in zip((height, width), shifts))
    regions = (2 * rows[:, None] + columns).reshape(height // WINDOW, WINDOW, -1, WINDOW).swapaxes(1, 2)
    cells = regions.reshape(-1, 1, WINDOW**2, 1)
    return np.float32(-100) * (cells != cells.swapaxes(2, 3))


class WindowAttention(nn.Module):
    def __init__(self, width: int, shift: int) -> None:
        self.shift, self.heads = shift, width // HEAD
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.relative_position_bias_table = nn.Parameter(td.empty((2 * WINDOW - 1) ** 2, self.heads))
        place = np.add.outer(np.arange(WINDOW) * (2 * WINDOW - 1), np.arange(WINDOW)).ravel()
        self.relative_position_index = nn.Buffer((place[:, None] - place + place[-1]).ravel())

    def forward(self, x: Tensor) -> Tensor:
        padded, cells = pad_to(x, WINDOW), WINDOW**2
        height, width = map(int, padded.shape[1:3])
        rows, columns = height // WINDOW, width // WINDOW
        shifts = [self.shift * (count > 1) for count in (rows, columns)]
        if any(shifts):
            padded = padded.roll([-shift for shift in shifts], (1, 2))
        # Windows count as heads, which leaves attention with its usual four axes.
        q, k, v = (
            part.reshape(-1, rows, WINDOW, columns, WINDOW, self.heads, HEAD)
            .permute(0, 1, 3, 5, 2, 4, 6)
            .reshape(-1, rows * columns * self.heads, cells, HEAD)
            for part in self.qkv(padded).chunk(3, dim=-1)
        )
        bias = self.relative_position_bias_table[self.relative_position_index].T.reshape(-1, cells, cells)
        y = F.scaled_dot_product_attention(q, k, v, (bias + td.tensor(seams(height, width, shifts))).flatten(0, 1))
        y = y.reshape(-1, rows, columns, self.heads, WINDOW, WINDOW, HEAD).permute(0, 1, 4, 2, 5, 3, 6)
        y = self.proj(y.reshape(padded.shape))
        return (y.roll(shifts, (1, 2)) if any(shifts) else y)[:, : x.shape[1], : x.shape[2]]


class Block(nn.Module):
    def __init__(self, width: int, shift: int) -> None:
        self.norm1, self.attn = nn.LayerNorm(width, eps=1e-5), WindowAttention(width, shift)
        self.norm2, self.mlp = nn.LayerNorm(width, eps=1e-5), mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        self.norm, self.reduction = nn.LayerNorm(4 * width, eps=1e-5), nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = pad_to(x, 2).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        return self.reduction(self.norm(x.permute(0, 1, 3, 4, 2, 5).flatten(3)))


class SwinTransformer(nn.Module):
    """A classifier that attends within shifted windows, with `depths` blocks in its stages."""

    def __init__(self, width: int, depths: Sequence[int], num_classes: int = 1000, in_channels: int = 3) -> None:
        stem = nn.Sequential(nn.Conv2d(in_channels, width, 4, 4), Permute(0, 2, 3, 1), nn.LayerNorm(width, eps=1e-5))
        self.features = nn.Sequential(stem)
        for stage, depth in enumerate(depths):
            if stage:
                self.features.append(PatchMerging(width))
                width *= 2
            self.features.append(nn.Sequential(*(Block(width, index % 2 * (WINDOW // 2)) for index in range(depth))))
        self.norm, self.head = nn.LayerNorm(width, eps=1e-5), nn.Linear(width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.features(x)).mean(dim=(1, 2)))


swin_t = partial(SwinTransformer, 96, (2, 2, 6, 2))
swin_s = partial(SwinTransformer, 96, (2, 2, 18, 2))
swin_b = partial(SwinTransformer, 128, (2, 2, 18, 2))

MODELS = {
    "swin_t": ModelSpec(swin_t, Preprocessing(232, 224, "bicubic")),
    "swin_s": ModelSpec(swin_s, Preprocessing(246, 224, "bicubic")),
    "swin_b": ModelSpec(swin_b, Preprocessing(238, 224, "bicubic")),
}
