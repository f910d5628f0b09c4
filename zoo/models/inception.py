"""Inception v3, with torchvision's keys. The auxiliary head only serves training, so loading drops it."""

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .googlenet import Conv, to_signed, without_aux
from .spec import SIGNED, ModelSpec, Preprocessing
from .spelling import Respelling

ROW, COLUMN = (1, 7), (7, 1)


class Mixed(nn.Module):
    """Branches side by side, and a pooled one. Without `pooled` channels, the block halves the size.

    A branch is a chain of layers, keyed `name_1`, `name_2` and so on. A pair, `a` and `b`, runs side by side.
    """

    def __init__(self, pooled: Conv | None, **branches: list[Conv | tuple[Conv, Conv]]) -> None:
        self.branches = [[step if isinstance(step, tuple) else (step,) for step in b] for b in branches.values()]
        for name, steps in zip(branches, self.branches):
            for number, step in enumerate(steps, 1):
                key = f"{name}_{number}" if len(steps) > 1 else name
                for letter, layer in zip("ab", step):
                    self.add_module(key + letter if len(step) > 1 else key, layer)
        self.branch_pool = pooled

    def forward(self, x: Tensor) -> Tensor:
        results = []
        for steps in self.branches:
            ends = [x]
            for step in steps:
                ends = [layer(ends[0]) for layer in step]
            results += ends
        pooled = F.max_pool2d(x, 3, 2) if self.branch_pool is None else self.branch_pool(F.avg_pool2d(x, 3, 1, 1))
        return td.cat([*results, pooled], dim=1)


def halve(inputs: int, outputs: int) -> Conv:
    return Conv(inputs, outputs, 3, 2, pad=False)


def early(inputs: int, pooled: int) -> Mixed:
    return Mixed(
        Conv(inputs, pooled),
        branch1x1=[Conv(inputs, 64)],
        branch5x5=[Conv(inputs, 48), Conv(48, 64, 5)],
        branch3x3dbl=[Conv(inputs, 64), Conv(64, 96, 3), Conv(96, 96, 3)],
    )


def middle(n: int) -> Mixed:
    return Mixed(
        Conv(768, 192),
        branch1x1=[Conv(768, 192)],
        branch7x7=[Conv(768, n), Conv(n, n, ROW), Conv(n, 192, COLUMN)],
        branch7x7dbl=[Conv(768, n), Conv(n, n, COLUMN), Conv(n, n, ROW), Conv(n, n, COLUMN), Conv(n, 192, ROW)],
    )


def late(inputs: int) -> Mixed:
    return Mixed(
        Conv(inputs, 192),
        branch1x1=[Conv(inputs, 320)],
        branch3x3=[Conv(inputs, 384), (Conv(384, 384, (1, 3)), Conv(384, 384, (3, 1)))],
        branch3x3dbl=[Conv(inputs, 448), Conv(448, 384, 3), (Conv(384, 384, (1, 3)), Conv(384, 384, (3, 1)))],
    )


class InceptionV3(Respelling):
    """A classifier that takes pixels from -1 to 1 or, with `transform_input`, normalised as for ImageNet."""

    spellings = {r"\bAuxLogits\.": None}

    def __init__(self, num_classes: int = 1000, transform_input: bool = False, in_channels: int = 3) -> None:
        self.transform_input = transform_input
        self.Conv2d_1a_3x3, self.Conv2d_2a_3x3 = halve(in_channels, 32), Conv(32, 32, 3, pad=False)
        self.Conv2d_2b_3x3, self.maxpool1 = Conv(32, 64, 3), nn.MaxPool2d(3, 2)
        self.Conv2d_3b_1x1, self.Conv2d_4a_3x3 = Conv(64, 80), Conv(80, 192, 3, pad=False)
        self.maxpool2 = nn.MaxPool2d(3, 2)
        self.Mixed_5b, self.Mixed_5c, self.Mixed_5d = early(192, 32), early(256, 64), early(288, 64)
        self.Mixed_6a = Mixed(
            None, branch3x3=[halve(288, 384)], branch3x3dbl=[Conv(288, 64), Conv(64, 96, 3), halve(96, 96)]
        )
        self.Mixed_6b, self.Mixed_6c, self.Mixed_6d, self.Mixed_6e = map(middle, (128, 160, 160, 192))
        self.Mixed_7a = Mixed(
            None,
            branch3x3=[Conv(768, 192), halve(192, 320)],
            branch7x7x3=[Conv(768, 192), Conv(192, 192, ROW), Conv(192, 192, COLUMN), halve(192, 192)],
        )
        self.Mixed_7b, self.Mixed_7c = late(1280), late(2048)
        self.fc = nn.Linear(2048, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = to_signed(x) if self.transform_input else x
        for layer in self.children():
            if layer is self.fc:
                break
            x = layer(x)
        return self.fc(x.mean(dim=(2, 3)))


inception_v3 = InceptionV3

MODELS = {"inception_v3": ModelSpec(inception_v3, Preprocessing(342, 299, **SIGNED), torchvision_options=without_aux)}
