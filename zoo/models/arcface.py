"""ArcFace's face encoder, with the keys of facexlib."""

from functools import partial

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import conv_bn_act
from .spec import SIGNED, ModelSpec, Preprocessing

STAGES = {50: (3, 4, 14, 3), 100: (3, 13, 30, 3), 152: (3, 8, 36, 3)}


class Gate(nn.Module):
    """Squeeze and excitation, with no biases."""

    def __init__(self, width: int) -> None:
        self.avg_pool, self.relu, self.sigmoid = nn.AdaptiveAvgPool2d(1), nn.ReLU(), nn.Sigmoid()
        self.fc1, self.fc2 = nn.Conv2d(width, width // 16, 1, bias=False), nn.Conv2d(width // 16, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.sigmoid(self.fc2(self.relu(self.fc1(self.avg_pool(x)))))


class Unit(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, gated: bool) -> None:
        same = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
        self.shortcut_layer = same if inputs == width else conv_bn_act(inputs, width, 1, stride, act=None)
        first = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, width, 3, 1, 1, bias=False), nn.PReLU(width)
        second = conv_bn_act(width, width, 3, stride, act=None)
        self.res_layer = nn.Sequential(*first, *second, *([Gate(width)] if gated else []))

    def forward(self, x: Tensor) -> Tensor:
        return self.res_layer(x) + self.shortcut_layer(x)


class ArcFace(nn.Module):
    """Takes aligned faces (batch, 3, 112, 112), RGB from -1 to 1, and returns embeddings (batch, 512) of length 1."""

    def __init__(self, depth: int, gated: bool) -> None:
        if depth not in STAGES:
            raise td.ArgumentError(f"ArcFace's depth is 50, 100 or 152, but got {depth!r}")
        self.input_layer = conv_bn_act(3, 64, 3, act=partial(nn.PReLU, 64))
        inputs, units = 64, []
        for stage, count in enumerate(STAGES[depth]):
            for index in range(count):
                units.append(Unit(inputs, 64 << stage, 1 if index else 2, gated))
                inputs = 64 << stage
        self.body = nn.Sequential(*units)
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(512), nn.Dropout(), nn.Flatten(), nn.Linear(512 * 7 * 7, 512), nn.BatchNorm1d(512)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(self.output_layer(self.body(self.input_layer(x))).float())


MODELS = {
    f"arcface_{mode}{depth}": ModelSpec(
        partial(ArcFace, depth, mode == "ir_se"),
        Preprocessing(0, 112, **SIGNED),
        task="face_embedding",
        checkpoint_format="a facexlib .pth",
        hand_written=True,
    )
    for mode in ("ir_se", "ir")
    for depth in STAGES
}
