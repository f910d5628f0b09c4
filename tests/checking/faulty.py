"""Models on which RTX goes wrong without trtdsl's workarounds, and a kernel that differs from its reference."""

import trtdsl as td
from trtdsl import nn


class Stem(nn.Module):
    """The pooling's own cast follows the BatchNorm's, in bf16."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv2d(3, 64, 3, 2, 1), nn.BatchNorm2d(64), nn.MaxPool2d(2, 2, 1)

    def forward(self, x):
        return self.pool(self.norm(self.conv(x).relu()))


class Rows(nn.Module):
    """Two convolutions write into one tensor, one below the other."""

    def __init__(self):
        super().__init__()
        self.top, self.bottom = nn.Conv2d(16, 32, 1), nn.Conv2d(16, 32, 1)

    def forward(self, x):
        return td.cat([self.top(x), self.bottom(x)], 2)


class Twice(td.CustomNode):
    elementwise = "y = x * 2;"

    def reference(self, x):
        return x * 2


class Mistaken(Twice):
    elementwise = "y = x * 3;"


def around(module, before, after):
    """The module at the path "2", between sound layers."""
    layers = nn.Conv2d(3, before, 3, padding=1), nn.Tanh(), module, nn.Conv2d(after, 8, 3), nn.ReLU()
    return nn.Sequential(*layers).init_random()
