"""Blocks of a convolution or two, and those that only move data."""

from collections.abc import Sequence

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .block import Block


class Conv(Block):
    """A convolution, a norm unless it was fused away, and an activation."""

    conv: nn.Module
    bn: nn.Module | None = None
    act: nn.Module
    switches_forward = True

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv(x))

    def finish(self, y: Tensor) -> Tensor:
        return self.act(y if self.bn is None else self.bn(y))


class Conv2(Conv):
    """With a pointwise convolution beside the main one."""

    cv2: nn.Module | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv(x) if self.cv2 is None else self.conv(x) + self.cv2(x))


class ConvTranspose(Block):
    conv_transpose: nn.Module
    bn: nn.Module | None = None
    act: nn.Module
    switches_forward = True

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv_transpose(x)
        return self.act(y if self.bn is None else self.bn(y))


def _affine(branch: nn.Module) -> tuple[nn.Conv2d, Tensor, Tensor] | None:
    """The convolution of a branch that is linear, and its weight and bias with the norm folded in."""
    if type(branch) is not Conv or type(branch.act) is not nn.Identity:
        return None
    conv, norm = branch.conv, branch.bn
    if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros" or conv.dilation != (1, 1):
        return None
    if any(size != 2 * padding + 1 for size, padding in zip(conv.kernel_size, conv.padding) if type(padding) is int):
        return None
    if isinstance(conv.padding, str) or type(norm) is not nn.BatchNorm2d:
        return None
    if norm.weight is None or norm.bias is None or norm.running_mean is None or norm.running_var is None:
        return None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    shift = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
    return conv, conv.weight * gain.reshape(-1, 1, 1, 1), norm.bias + gain * shift


def branch_sum(large: nn.Module, small: nn.Module, x: Tensor) -> Tensor:
    """`large(x) + small(x)`, as one convolution where both are linear and centred. They are trained to be merged."""
    if (first := _affine(large)) and (second := _affine(small)):
        (conv, weight, bias), (inner, inner_weight, inner_bias) = first, second
        rows, columns = ((a - b) // 2 for a, b in zip(conv.kernel_size, inner.kernel_size))
        if min(rows, columns) >= 0 and (conv.stride, conv.groups) == (inner.stride, inner.groups):
            weight = weight + F.pad(inner_weight, [columns, columns, rows, rows])
            return F.conv2d(x, weight, bias + inner_bias, conv.stride, conv.padding, groups=conv.groups)
    return large(x) + small(x)


class RepConv(Block):
    """Two convolutions and perhaps a norm, side by side. Fusing leaves `conv` in their place."""

    conv: nn.Module | None = None
    conv1: nn.Module | None = None
    conv2: nn.Module | None = None
    bn: nn.Module | None = None
    act: nn.Module
    switches_forward = True

    def fault(self) -> str | None:
        parts = set(self._modules) - {"act"}
        return None if parts == {"conv"} or parts - {"bn"} == {"conv1", "conv2"} else "is only partly fused"

    def forward(self, x: Tensor) -> Tensor:
        parts = self._modules
        y = parts["conv"](x) if "conv" in parts else branch_sum(parts["conv1"], parts["conv2"], x)
        return self.act(y if self.bn is None else y + self.bn(x))


class RepVGGDW(Block):
    """Two depthwise convolutions side by side, or one after fusing."""

    conv: nn.Module
    conv1: nn.Module | None = None
    act: nn.Module
    switches_forward = True

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.conv(x) if self.conv1 is None else branch_sum(self.conv, self.conv1, x))


class LightConv(Block):
    conv1: nn.Module
    conv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x))


class GhostConv(Block):
    cv1: nn.Module
    cv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return td.cat([x := self.cv1(x), self.cv2(x)], dim=1)


class MixConv2d(Block):
    m: nn.ModuleList
    bn: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(td.cat([conv(x) for conv in self.m], dim=1)))


class Focus(Block):
    """A convolution of the four phases of each 2x2 patch."""

    conv: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(td.cat([x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], dim=1))


class SCDown(Block):
    cv1: nn.Module
    cv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(self.cv1(x))


class AConv(Block):
    cv1: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.cv1(F.avg_pool2d(x, 2, 1))


class ADown(Block):
    cv1: nn.Module
    cv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        strided, pooled = F.avg_pool2d(x, 2, 1).chunk(2, dim=1)
        return td.cat([self.cv1(strided), self.cv2(F.max_pool2d(pooled, 3, 2, 1))], dim=1)


class HGStem(Block):
    stem1: nn.Module
    stem2a: nn.Module
    stem2b: nn.Module
    stem3: nn.Module
    stem4: nn.Module
    pool: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        edge = 0, 1, 0, 1
        x = F.pad(self.stem1(x), edge)
        return self.stem4(self.stem3(td.cat([self.pool(x), self.stem2b(F.pad(self.stem2a(x), edge))], dim=1)))


class CBLinear(Block):
    """A projection for each level of a second backbone."""

    conv: nn.Module
    c2s: Sequence[int]

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        return self.conv(x).split(list(self.c2s), dim=1)


class CBFuse(Block):
    """Adds one projection of each `CBLinear` to its last input."""

    idx: Sequence[int]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        *offers, x = inputs
        for position, offer in enumerate(offers):
            x = x + F.interpolate(offer[self.idx[position]], size=x.shape[2:])
        return x


class Concat(Block):
    d: int

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return td.cat(list(inputs), dim=self.d)


class Index(Block):
    index: int

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[self.index]


class Contract(Block):
    """Space to channels, with the position in the patch as the outer axis."""

    gain: int

    def forward(self, x: Tensor) -> Tensor:
        patches = x.unflatten(3, (-1, self.gain)).unflatten(2, (-1, self.gain))
        return patches.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


class Expand(Block):
    """The inverse of `Contract`."""

    gain: int

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.gain, self.gain, -1)).permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)
