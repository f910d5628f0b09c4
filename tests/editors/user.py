"""A user's file, for a type checker to read. Each wrong line ends in `# error:` and the code that mypy gives it."""

import math
from collections.abc import Callable

import numpy as np
from typing_extensions import assert_type

import trtdsl as td
import trtdsl.nn.functional
from trtdsl import Tensor, nn
from trtdsl import functional as F
from trtdsl.nn.utils import weight_norm


class Block(nn.Module):
    def __init__(self, width: int, act: Callable[[], nn.Module] = nn.ReLU, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, (3, 1), padding="same", bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.act = act()
        self.pool = nn.MaxPool2d(3, stride=1, padding=1, ceil_mode=True) if pool else nn.Identity()
        self.gain = nn.Parameter(td.ones(width, 1, 1, device="cuda"))
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out")

    def forward(self, x: Tensor, skip: bool = True) -> Tensor:
        y = self.pool(self.act(self.norm(self.conv(x)))) * self.gain
        y += x if skip else 0
        return y


class Untyped(nn.Module):
    def forward(self, x, y=None):
        return x, y


class Leaky(nn.LeakyReLU):
    def __init__(self, scale: float) -> None:
        super().__init__(0.1, inplace=True)
        self.scale = scale

    @td.no_grad()
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.scale * self.negative_slope


class Bare(nn.Module):
    @td.no_grad
    def forward(self, x: Tensor) -> Tensor:
        return x


class Twice(td.CustomNode):
    factor: float = 2.0
    elementwise = "y = x * factor;"

    def reference(self, x):
        return x * self.factor

    def outputs(self, x: td.Spec) -> td.Spec:
        return x


class Net(nn.Module):
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", td.tensor([0.4, 0.5, 0.6]).view(3, 1, 1))
        self.stem = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), Leaky(2), Bare(), Twice())
        self.blocks = nn.ModuleList(Block(8, nn.SiLU, pool) for pool in (False, True))
        self.heads = nn.ModuleDict({"kind": nn.Linear(8, 4)})
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.lstm, self.drop, self.pair = nn.LSTM(8, 8, batch_first=True), nn.Dropout(0.1), Untyped()
        self.up, self.squeeze = nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d((None, 1))

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x = self.stem((image.float() / 255 - self.mean).to(dtype=td.float32, non_blocking=True))
        for block in self.blocks:
            x = block(x, skip=True)
        x, _ = self.pair(Bare()(Twice(factor=3)(self.blocks[0](x))), y=1)
        batch, width, rows, columns = image.shape[0], 8, *image.shape[2:]
        x = F.interpolate(self.up(x), size=(math.floor(rows / 2), columns // 2), mode="bilinear")
        x = F.max_pool2d(F.pad(x, [0, 1, 0, 1]), 2, stride=1) + F.avg_pool2d(x, x.shape[2:]) + self.squeeze(x)
        tokens = x.reshape(batch, width, -1).permute(0, 2, 1).contiguous()
        mixed, _ = self.attention(tokens, tokens, tokens, need_weights=False)
        mixed, (_, cell) = self.lstm(self.drop(mixed))
        scores = (mixed @ mixed.mT * width**-0.5).masked_fill(td.eye(mixed.size(1)) == 1, -1e9).softmax(dim=-1)
        scores[:, 0] = 1 - scores[..., 0].clamp_(min=0) ** 2
        best, where = scores.max(-1)
        first, second = td.cat([best, -best], dim=1).chunk(2, 1)
        keep = ~(first > 0.5) & (second <= np.float32(0)) | where.bool()
        length = td.linalg.vector_norm(mixed, dim=-1) / td.max(best, second).max()
        return {"kind": self.heads["kind"](cell[0]).sigmoid(), "length": td.where(keep, length, 0.0)}


def types(x: Tensor) -> None:
    assert_type(2 * x.relu().add_(1)[0].T + 1, Tensor)
    assert_type(x == 1, Tensor)
    assert_type(x.max(1).values, Tensor)
    assert_type(x.split(2), tuple[Tensor, ...])
    assert_type(Block(8)(x), Tensor)
    assert_type(Net().eval()(x), dict[str, Tensor])
    assert_type(nn.ReLU()(x), Tensor)
    assert_type(nn.ZeroPad2d(1)(x), Tensor)
    assert_type(td.exp(F.adaptive_max_pool2d(x, 1)), Tensor)
    assert_type(list(map(nn.Tanh(), [x])), list[Tensor])
    assert_type(td.jit.is_scripting(), bool)
    assert_type(x.dtype.is_floating_point and td.cuda.is_available(), bool)
    assert_type(x.device.type, str)
    assert_type(weight_norm(nn.Conv1d(2, 2, 3)), nn.Conv1d)
    with td.autocast(x.device.type, enabled=False):
        assert_type(td.utils.checkpoint.checkpoint(td.exp, np.zeros(3, x.dtype)), Tensor)


IMAGE = td.Input("image", (td.Dim("batch", max=8), 3, 8, 8), "uint8")


def deploy(model: Net) -> td.Engine:
    net = td.trace(model, IMAGE, precision="fp16", rewrites=lambda site: site.path != "stem.1")
    net.retrace(precision="fp32").build(td.BuildOptions(workspace="1G"), cache=False)
    return td.build(model, IMAGE, precision="bf16", rewrites=["gelu_by_tanh"], targets=["sm89"]).save("net.plan")


def mistakes(x: Tensor, block: Block) -> None:
    x.rleu()  # error: attr-defined
    (x + 1).sum(0).rleu()  # error: attr-defined
    block.conv(x).rleu()  # error: attr-defined
    block(x).rleu()  # error: attr-defined
    nn.GELU()(x).rleu()  # error: attr-defined
    nn.Conv2D(3, 8, 3)  # error: attr-defined
    nn.init.kaiming_(x)  # error: attr-defined
    F.rleu(x)  # error: attr-defined
    trtdsl.nn.functional.rleu(x)  # error: attr-defined
    td.concatt([x, x])  # error: attr-defined
    td.linalg.nrom(x)  # error: attr-defined
    td.jit.scirpt(block)  # error: attr-defined
    nn.Conv2d(3, 8, 3, strides=2)  # error: call-arg
    nn.MaxPool2d(3, strides=2)  # error: call-arg
    nn.ReLU(in_place=True)  # error: call-arg
    nn.ConstantPad2d(1)  # error: call-arg
    block(x, skpi=True)  # error: call-arg
    x.sum(1, keep_dim=True)  # error: call-arg
    x.clamp_(minimum=0)  # error: call-arg
    x.to(dtpye=td.float16)  # error: call-arg
    F.avg_pool2d(x, 2, strides=2)  # error: call-arg
    td.cat([x, x], dims=1)  # error: call-arg
    td.zeros(2, dtpye=td.int32)  # error: call-arg
    x.view(2.5, -1)  # error: arg-type
    nn.Conv2d(3, 8, "3")  # error: arg-type
    F.conv2d(x, x, strides=2)  # error: call-arg
    td.trace(block, IMAGE, precison="fp16")  # error: arg-type
    td.build(block, IMAGE, worksapce="1G")  # error: call-overload
    td.trace(block, IMAGE).build(tuned=True)  # error: call-arg
    td.trace(block, IMAGE).retrace(rewrite=False)  # error: call-arg
    td.BuildOptions(target="sm89")  # error: call-arg
    td.trace(block, IMAGE).build(optimization_level="5")  # error: arg-type
    td.trace(block, IMAGE).sumary()  # error: attr-defined
    td.build(block, IMAGE).svae("net.plan")  # error: attr-defined
