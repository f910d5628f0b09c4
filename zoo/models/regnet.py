"""RegNetX and RegNetY, with torchvision's keys."""

from collections.abc import Sequence
from functools import partial

from trtdsl import Tensor, nn

from .blocks import SqueezeExcite, conv_bn_act
from .spec import ModelSpec, Preprocessing


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, group_width: int, excite: bool) -> None:
        self.proj = nn.Identity() if stride == 1 else conv_bn_act(inputs, outputs, 1, stride, act=None)
        groups = max(1, outputs // group_width)
        layers = {"a": conv_bn_act(inputs, outputs), "b": conv_bn_act(outputs, outputs, 3, stride, groups)}
        gate = {"se": SqueezeExcite(outputs, round(inputs / 4), nn.ReLU, nn.Sigmoid)} if excite else {}
        self.f = nn.Sequential({**layers, **gate, "c": conv_bn_act(outputs, outputs, act=None)})
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.proj(x) + self.f(x))


class RegNet(nn.Module):
    """A classifier whose stages have `widths` channels and `depths` blocks. RegNetY's blocks `excite`."""

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], group_width: int, excite: bool, num_classes: int = 1000,
        in_channels: int = 3,
    ) -> None:  # fmt: skip
        self.stem, self.trunk_output = conv_bn_act(in_channels, 32, 3, 2), nn.Sequential()
        for stage, (inputs, width, depth) in enumerate(zip([32, *widths], widths, depths), 1):
            shapes = [(inputs, width, 2)] + [(width, width, 1)] * (depth - 1)
            blocks = {f"block{stage}-{n}": Block(*shape, group_width, excite) for n, shape in enumerate(shapes)}
            self.trunk_output.add_module(f"block{stage}", nn.Sequential(blocks))
        self.fc = nn.Linear(widths[-1], num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.trunk_output(self.stem(x)).mean(dim=(2, 3)))


# Widths, depths, and the channels in a group.
SIZES = {
    "x_400mf": ((32, 64, 160, 400), (1, 2, 7, 12), 16), "y_400mf": ((48, 104, 208, 440), (1, 3, 6, 6), 8),
    "x_800mf": ((64, 128, 288, 672), (1, 3, 7, 5), 16), "y_800mf": ((64, 144, 320, 784), (1, 3, 8, 2), 16),
    "x_1_6gf": ((72, 168, 408, 912), (2, 4, 10, 2), 24), "y_1_6gf": ((48, 120, 336, 888), (2, 6, 17, 2), 24),
    "x_3_2gf": ((96, 192, 432, 1008), (2, 6, 15, 2), 48), "y_3_2gf": ((72, 216, 576, 1512), (2, 5, 13, 1), 24),
    "x_8gf": ((80, 240, 720, 1920), (2, 5, 15, 1), 120), "y_8gf": ((224, 448, 896, 2016), (2, 4, 10, 1), 56),
    "x_16gf": ((256, 512, 896, 2048), (2, 6, 13, 1), 128), "y_16gf": ((224, 448, 1232, 3024), (2, 4, 11, 1), 112),
    "x_32gf": ((336, 672, 1344, 2520), (2, 7, 13, 1), 168), "y_32gf": ((232, 696, 1392, 3712), (2, 5, 12, 1), 232),
    "y_128gf": ((528, 1056, 2904, 7392), (2, 7, 17, 1), 264),
}  # fmt: skip

MODELS = {
    f"regnet_{name}": ModelSpec(
        partial(RegNet, *sizes, name.startswith("y")),
        Preprocessing(384, 384, "bicubic") if name == "y_128gf" else Preprocessing(232),
    )
    for name, sizes in SIZES.items()
}
