"""How the ResNets of timm and transformers, and dilated ones, depart from torchvision's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn

from . import blocks
from .blocks import Inline
from .records.config import Config, Reader
from .spelling import Respelling, count

# From the keys of transformers' ResNet.
SPELLINGS: dict[str, str | None] = {
    r"\b(resnet\.)?embedder\.embedder\.convolution": "conv1",
    r"\b(resnet\.)?embedder\.embedder\.normalization": "bn1",
    r"\b(resnet\.)?embedder\.embedder\.activation": "relu",
    r"\b(resnet\.)?embedder\.pooler": "maxpool",
    r"\bresnet\.pooler": "avgpool",
    **{rf"\b(resnet\.)?encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(4)},
    **{rf"\.layer\.{n}\.convolution": f".conv{n + 1}" for n in range(3)},
    **{rf"\.layer\.{n}\.normalization": f".bn{n + 1}" for n in range(3)},
    r"\.layer\.2\.activation": None,  # a block's last convolution has an Identity
    r"\.layer\.[01]\.activation": ".relu",
    r"\.shortcut\.convolution": ".downsample.0",
    r"\.shortcut\.normalization": ".downsample.1",
}


class Activated(nn.Module):
    """A block with a `relu` within it and an `activation` after its sum, either of which may be replaced."""

    relu, activation = Inline(nn.ReLU()), Inline(nn.ReLU(), like="relu")


class Variable(Respelling):
    """A ResNet that takes other keys, activations and strides."""

    spellings = SPELLINGS
    relu, avgpool = Inline(nn.ReLU()), Inline(nn.AdaptiveAvgPool2d(1), lambda x: x.mean(dim=(2, 3)))

    def _vary(self, stages: Sequence[Any], inner: str, outer: str, output_stride: int, strides_early: bool) -> None:
        """`outer` is the activation of the stem and after each sum, as transformers' `hidden_act` is.

        An `output_stride` of 16 or 8 dilates the last stage or two in place of their strides, as torchvision's
        `replace_stride_with_dilation` does. `strides_early` moves a bottleneck's stride to its first convolution.
        """
        if output_stride not in (8, 16, 32):
            raise td.ArgumentError(f"output_stride must be 8, 16 or 32, but got {output_stride!r}")
        self.is_basic = stages[0][0].expansion == 1
        if outer != "relu":
            self.add_module("relu", blocks.activation(outer))
        for index, stage in enumerate(stages):
            if strides_early and not self.is_basic:
                stage[0].conv1.stride, stage[0].conv2.stride = stage[0].conv2.stride, stage[0].conv1.stride
            if (dilation := (4 << index) // output_stride) > 1:
                _dilate(stage, dilation)
            for block in stage:
                if inner != "relu":
                    block.add_module("relu", blocks.activation(inner))
                if outer != inner:
                    block.add_module("activation", blocks.activation(outer))

    def stages(self: Any, x: Tensor) -> list[Tensor]:
        """Each stage's map, for a feature pyramid."""
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return [x := stage(x) for stage in (self.layer1, self.layer2, self.layer3, self.layer4)]

    def respell(self, key: str | None) -> str | None:
        if key is None or (self.is_basic and ".layer.1.activation." in key):  # an Identity
            return None
        # transformers' head is Flatten and Linear, which a model that was saved whole brings along.
        head = r"\bclassifier\.(1\.)?" if isinstance(vars(self).get("fc"), nn.Linear) else r"\bclassifier\."
        return super().respell(re.sub(head, "fc.", key))


def _dilate(stage: nn.Module, dilation: int) -> None:
    """The convolution that had the stride keeps the dilation of the stage before."""
    layers = [layer for layer in stage.modules() if isinstance(layer, nn.Conv2d)]
    for layer in layers:
        layer.stride = (1, 1)
    for index, layer in enumerate(layer for layer in layers if layer.kernel_size == (3, 3)):
        layer.dilation = layer.padding = (dilation if index else dilation // 2,) * 2


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    depths = [count(state, rf"encoder\.stages\.{stage}\.layers\.\d+") for stage in range(4)]
    return {"depths": depths} if all(depths) else None


def options_of(config: Config) -> dict[str, Any]:
    config.require(downsample_in_first_stage=False)
    return config.options(
        outer_activation=("hidden_act", "relu"), downsample_in_bottleneck=("downsample_in_bottleneck", False)
    )


def timm_options(arguments: Config, field: str) -> dict[str, Any]:
    if field not in ("act_layer", "output_stride"):
        arguments.refuse(field, "lacks it")
    return arguments.options(activation=("act_layer", "relu"), output_stride=("output_stride", 32))


TRANSFORMERS = Reader("resnet", sizes_in, options_of)
