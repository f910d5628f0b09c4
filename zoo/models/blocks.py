"""Blocks that several families share, with torchvision's keys."""

from collections.abc import Callable
from functools import partial
from typing import Any

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

Activation = Callable[[], nn.Module]


class Inline:
    """A layer that upstream keeps as a module. Here it is plain code, until an instance gets a module of its name.

    Until then, one that is `like` another is whatever that is.
    """

    def __init__(self, layer: nn.Module, code: Callable[[Tensor], Tensor] | None = None, like: str = "") -> None:
        self.layer, self.code, self.like = layer, code or layer.forward, like

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).get(self.like, self.code)


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (1.702 * x).sigmoid()


_TANH_GELUS = "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_tanh"
# By the names that transformers and timm give them.
ACTIVATIONS: dict[str, Activation] = {
    "relu": nn.ReLU, "relu6": nn.ReLU6, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "silu": nn.SiLU, "swish": nn.SiLU,
    "mish": nn.Mish, "hardswish": nn.Hardswish, "hard_swish": nn.Hardswish, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU, "gelu_python": nn.GELU, "quick_gelu": QuickGELU,
    **dict.fromkeys(_TANH_GELUS, partial(nn.GELU, "tanh")),
}  # fmt: skip


def activation(name: str) -> nn.Module:
    if name not in ACTIVATIONS:
        raise td.ArgumentError(f"the zoo has no activation {name!r}; it has {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]()


def conv_bn_act(
    inputs: int,
    outputs: int,
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
    act: Activation | None = nn.ReLU,
    eps: float = 1e-5,
    bias: bool = False,
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=bias)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, eps=eps), *([act()] if act else []))


def dilate(block: nn.Module, dilation: int) -> nn.Module:
    """Spreads the taps of a block's convolutions, in place of any stride. Returns the block."""
    for layer in block.modules():
        if isinstance(layer, nn.Conv2d) and (size := layer.kernel_size[0]) > 1:
            layer.stride, layer.dilation, layer.padding = (1, 1), (dilation,) * 2, (size // 2 * dilation,) * 2
    return block


def round_channels(channels: float) -> int:
    """The nearest multiple of 8 that is at least 90% of `channels`."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int, act: Activation, gate: Activation) -> None:
        self.fc1, self.activation = nn.Conv2d(channels, squeezed, 1), act()
        self.fc2, self.gate = nn.Conv2d(squeezed, channels, 1), gate()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(self.fc2(self.activation(self.fc1(F.adaptive_avg_pool2d(x, 1)))))


class Residual(nn.Module):
    """Layers in a row, under the key `name`. With `skip`, their input is added to their result."""

    def __init__(self, name: str, *layers: nn.Module, skip: bool) -> None:
        self.add_module(name, nn.Sequential(*layers))
        self.skip = skip

    def forward(self, x: Tensor) -> Tensor:
        y = next(self.children())(x)
        return x + y if self.skip else y


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Multi-head attention on projected tensors of shape (batch, length, width)."""
    q, k, v = (x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


def mlp(width: int, act: str = "gelu") -> nn.Sequential:
    """A transformer's feed-forward block."""
    return nn.Sequential(nn.Linear(width, 4 * width), activation(act), nn.Dropout(), nn.Linear(4 * width, width))
