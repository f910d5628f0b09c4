"""Residual units, and the stages that chain them."""

from collections.abc import Iterable

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .block import Block


def links(x: Tensor, units: Iterable[nn.Module]) -> list[Tensor]:
    """The result of each unit in a chain."""
    return [x := unit(x) for unit in units]


class Bottleneck(Block):
    cv1: nn.Module
    cv2: nn.Module
    add: bool

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.add else y


class CIB(Block):
    cv1: nn.Module
    add: bool

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv1(x)
        return x + y if self.add else y


class GhostBottleneck(Block):
    conv: nn.Module
    shortcut: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) + self.shortcut(x)


class ResNetBlock(Block):
    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    shortcut: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        residual = self.cv3(self.cv2(self.cv1(x)))
        return F.relu(residual + self.shortcut(x))


class ResNetLayer(Block):
    layer: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


class HGBlock(Block):
    m: nn.ModuleList
    sc: nn.Module
    ec: nn.Module
    add: bool

    def forward(self, x: Tensor) -> Tensor:
        y = self.ec(self.sc(td.cat([x, *links(x, self.m)], dim=1)))
        return x + y if self.add else y


class C1(Block):
    cv1: nn.Module
    m: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return x + self.m(x)


class C2(Block):
    cv1: nn.Module
    cv2: nn.Module
    m: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        worked, bypass = self.cv1(x).chunk(2, dim=1)
        return self.cv2(td.cat([self.m(worked), bypass], dim=1))


class C2f(Block):
    """A chain of units on half of the channels. Every link's result goes into the output."""

    cv1: nn.Module
    cv2: nn.Module
    m: nn.ModuleList
    switches_forward = True

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv2(td.cat([x, *links(x.chunk(2, dim=1)[1], self.m)], dim=1))


class C3(Block):
    """Units beside a bypass."""

    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    m: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(td.cat([self.m(self.cv1(x)), self.cv2(x)], dim=1))


class RepC3(C3):
    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(self.m(self.cv1(x)) + self.cv2(x))


class C3f(C3):
    m: nn.ModuleList

    def forward(self, x: Tensor) -> Tensor:
        start = self.cv1(x)
        return self.cv3(td.cat([self.cv2(x), start, *links(start, self.m)], dim=1))


class BottleneckCSP(C3):
    """The first releases' `C3`, whose two paths share a norm."""

    cv4: nn.Module
    bn: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        joined = td.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], dim=1)
        return self.cv4(self.act(self.bn(joined)))


class ELAN(Block):
    """As `C2f`, with two links of its own."""

    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    cv4: nn.Module
    switches_forward = True

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv4(td.cat([x, *links(x.chunk(2, dim=1)[1], [self.cv2, self.cv3])], dim=1))


class A2C2f(Block):
    cv1: nn.Module
    cv2: nn.Module
    m: nn.ModuleList
    gamma: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        start = self.cv1(x)
        y = self.cv2(td.cat([start, *links(start, self.m)], dim=1))
        return y if self.gamma is None else x + y * self.gamma.reshape(-1, 1, 1)


class SPP(Block):
    """Pools of several sizes, side by side."""

    cv1: nn.Module
    cv2: nn.Module
    m: nn.ModuleList

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv2(td.cat([x, *(pool(x) for pool in self.m)], dim=1))


class SPPF(Block):
    """One pool, again and again."""

    cv1: nn.Module
    cv2: nn.Module
    m: nn.Module
    n: int = 3
    add: bool = False

    def forward(self, x: Tensor) -> Tensor:
        start = self.cv1(x)
        y = self.cv2(td.cat([start, *links(start, [self.m] * self.n)], dim=1))
        return x + y if self.add else y


class SPPELAN(Block):
    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    cv4: nn.Module
    cv5: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return self.cv5(td.cat([x, *links(x, [self.cv2, self.cv3, self.cv4])], dim=1))
