"""Small torch models with odd sizes, each with the kernels that it should become."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn


class Case(NamedTuple):
    kinds: str  # the fusions, in order
    shape: tuple
    forward: object
    layers: object = tuple

    def model(self):
        torch.manual_seed(0)
        model = _Model(self.forward, self.layers()).eval()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.LayerNorm | nn.PReLU):
                for tensor in (module.weight, *filter(torch.is_tensor, [getattr(module, "bias", None)])):
                    nn.init.uniform_(tensor, 0.3, 1.5)
            elif isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight)
        return model


class _Model(nn.Module):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def _in_turn(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def chain(kinds, shape, layers):
    return Case(kinds, shape, _in_turn, layers)


def depthwise(channels, size, stride=1, **options):
    return nn.Conv2d(channels, channels, size, stride, **{"padding": size // 2, "groups": channels} | options)


def _cross_stage(x, first, inner, last):
    y = F.silu(first(x))
    half = y.chunk(2, 1)[1]
    return F.silu(last(torch.cat([y, half + F.silu(inner(half))], 1)))


def _shuffled(x, first, branch, spatial, last):
    a, b = first(x).relu().chunk(2, 1)
    y = torch.cat([a, branch(b).relu()], 1).unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
    return last(spatial(y)), spatial(y * 2)


def _dense(x, first, second, norm, last):
    return last(norm(torch.cat([y := first(x), second(y)], 1)).relu())


def _many_parts(x, last, *parts):
    return last(torch.cat([part(x) * (number + 2) for number, part in enumerate(parts)], 1))


def _excited(x, first, squeeze, excite, last):
    y = F.hardswish(first(x))
    return last(y * excite(squeeze(y.mean((2, 3), keepdim=True)).relu()).sigmoid()) + x


def _next(x, spatial, norm, up, down):
    y = down(F.gelu(up(norm(spatial(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)
    return x + torch.linspace(0.5, 2, 24)[:, None, None] * y


def _heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def _attended(x, q, k, v, out):
    return x + out(F.scaled_dot_product_attention(*(_heads(f(x), 3) for f in (q, k, v))).transpose(1, 2).flatten(2))


def _masked(x, packed):
    mask = x[:, None, None, :, 0] > 0.25
    return F.scaled_dot_product_attention(*(_heads(y, 2) for y in packed(x).chunk(3, -1)), mask)


def _crossed(x, q, k, v):
    bias = torch.linspace(-2, 2, 2 * 7 * 300).reshape(1, 2, 7, 300).cos()
    return F.scaled_dot_product_attention(_heads(q(x[:, :7]), 2), _heads(k(x), 2), _heads(v(x), 2), bias)


def _by_hand(x, packed):
    q, k, v = packed(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
    return (q @ k.mT / 4).softmax(-1) @ v


def _windows(x, first, norm, last):
    y = norm(first(x).roll((-1, 2), (1, 2)))
    return last(y.reshape(-1, 3, 2, 5, 2, 16).transpose(2, 3).reshape(-1, 3, 5, 64))


def _picture(x, conv):
    return conv(((x * 0.5 - torch.tensor([0.1, 0.2, 0.3])) / torch.tensor([1.0, 2.0, 3.0])).permute(0, 3, 1, 2))


C = nn.Conv2d
CASES = {
    "pointwise": chain("product", (3, 24, 7, 9), lambda: [C(24, 56, 1), nn.ReLU6()]),
    "one pixel": chain("product", (1, 8, 1, 1), lambda: [C(8, 1, 3, padding=1)]),
    "odd channels": chain(
        "product product", (2, 13, 9, 5), lambda: [C(13, 21, 3, padding=1), nn.PReLU(21), C(21, 5, 1)]
    ),
    "narrow": chain("product", (2, 16, 19, 35), lambda: [C(16, 16, 3, padding=1), nn.SiLU()]),
    "strided": chain("product", (2, 24, 17, 21), lambda: [C(24, 40, 3, 2, 1), nn.LeakyReLU(0.1)]),
    "uneven": chain(
        "product", (2, 8, 13, 22), lambda: [C(8, 72, (2, 5), (1, 3), (0, 3), (2, 1), bias=False), nn.Mish()]
    ),
    "planes": chain("product", (2, 104, 9, 10), lambda: [C(104, 16, 3, 2, 1)]),
    "folded": chain("product", (2, 80, 40), lambda: [nn.Linear(40, 24)]),
    "deep": chain("product", (1, 264, 5, 7), lambda: [C(264, 40, 3, padding=1), nn.ELU()]),
    "wide": chain("product", (2, 75, 328), lambda: [nn.Linear(328, 264), nn.GELU("tanh")]),
    "flattened": chain("window product", (3, 40, 10, 6), lambda: [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(600, 11)]),
    "stem 7": chain("product window", (2, 3, 37, 41), lambda: [C(3, 24, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]),
    "stem 3": chain("product", (2, 1, 9, 34), lambda: [C(1, 16, 3, 1, 1), nn.Tanh()]),
    "stem 11": chain("product", (1, 4, 43, 39), lambda: [C(4, 8, 11, 4, 2)]),
    "normalised picture": Case("product", (2, 18, 21, 3), _picture, lambda: [C(3, 32, 3, 2, 1)]),
    "depthwise 3": chain("window", (3, 20, 11, 13), lambda: [depthwise(20, 3, 2), nn.Hardswish()]),
    "depthwise 5": chain("window", (2, 16, 3, 9), lambda: [depthwise(16, 5, dilation=2, padding=4, bias=False)]),
    "ceiling": chain("window", (2, 8, 10, 13), lambda: [nn.MaxPool2d(3, 2, ceil_mode=True)]),
    "averages": chain(
        "window window",
        (2, 16, 10, 7),
        lambda: [nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.AvgPool2d(3, 2, 1, ceil_mode=True)],
    ),
    "mean": chain("window mean", (3, 43, 37, 9), lambda: [nn.MaxPool2d((2, 1), 1), nn.AdaptiveAvgPool2d(1)]),
    "norm": chain("norm", (3, 11, 296), lambda: [nn.LayerNorm(296)]),
    "cross stage": Case(
        "product product product",
        (2, 16, 9, 11),
        _cross_stage,
        lambda: [C(16, 32, 1), C(16, 16, 3, 1, 1), C(48, 24, 1)],
    ),
    "upsampled": Case(
        "product product",
        (2, 8, 6, 10),
        lambda x, down, last: last(torch.cat([F.interpolate(down(x), scale_factor=2), x], 1)),
        lambda: [C(8, 16, 2, 2), C(24, 8, 3, 1, 1)],
    ),
    "depth to space": chain("product product", (2, 8, 3, 5), lambda: [nn.ConvTranspose2d(8, 16, 2, 2), C(16, 8, 3)]),
    "shuffled": Case(
        "product product window product window window",
        (2, 8, 5, 7),
        _shuffled,
        lambda: [C(8, 58, 1), C(29, 29, 1), depthwise(58, 3), C(58, 8, 1)],
    ),
    "dense": Case(
        "product product product",
        (2, 8, 5, 7),
        _dense,
        lambda: [C(8, 56, 1), C(56, 80, 1), nn.BatchNorm2d(136), C(136, 16, 1)],
    ),
    "many parts": Case(
        "product " * 5 + "product",
        (2, 8, 5, 7),
        _many_parts,
        lambda: [C(120, 16, 1), *(C(8, 8 * n, 1) for n in range(1, 6))],
    ),
    "excited": Case(
        "window mean product product product",
        (3, 72, 5, 7),
        _excited,
        lambda: [depthwise(72, 3), C(72, 6, 1), C(6, 72, 1), C(72, 72, 1)],
    ),
    "inverted residual": Case(
        "expansion product",
        (2, 24, 17, 19),
        lambda x, up, spatial, down: x + down(F.relu6(spatial(F.silu(up(x))))),
        lambda: [C(24, 100, 1), depthwise(100, 3), C(100, 24, 1)],
    ),
    "strided expansion": chain("expansion", (2, 16, 21, 9), lambda: [C(16, 40, 1), nn.ReLU(), depthwise(40, 5, 2)]),
    "mlp": Case(
        "chain",
        (2, 72, 24),
        lambda x, up, down: x + down(F.gelu(up(x))),
        lambda: [nn.Linear(24, 96), nn.Linear(96, 24)],
    ),
    "bottleneck": Case(
        "chain",
        (2, 48, 9, 11),
        lambda x, a, b: (y := (a(x) + x).relu(), b(y).relu()),
        lambda: [C(48, 48, 3, 1, 1), C(48, 20, 1)],
    ),
    "shortcut": Case(
        "product product",
        (2, 16, 9, 7),
        lambda x, a, b, skip: (b(a(x).relu()) + skip(x)).relu(),
        lambda: [C(16, 8, 3, 2, 1), C(8, 32, 1), C(16, 32, 1, 2)],
    ),
    "siblings": Case(
        "product", (2, 16, 9, 7), lambda x, a, b: (a(x).relu(), b(x).relu()), lambda: [C(16, 12, 3), C(16, 40, 3)]
    ),
    "convnext": Case(
        "window norm chain",
        (2, 24, 9, 15),
        _next,
        lambda: [depthwise(24, 7), nn.LayerNorm(24), nn.Linear(24, 96), nn.Linear(96, 24)],
    ),
    "positions": Case(
        "product",
        (2, 9, 16),
        lambda x, f: f(x) + torch.arange(9 * 12.0).reshape(1, 9, 12).sin(),
        lambda: [nn.Linear(16, 12)],
    ),
    "windows": Case(
        "product norm product", (2, 6, 10, 8), _windows, lambda: [nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(64, 8)]
    ),
    "attention": Case("product attention product", (2, 69, 48), _attended, lambda: [nn.Linear(48, 48) for _ in "qkvo"]),
    "masked attention": Case("product attention", (3, 17, 8), _masked, lambda: [nn.Linear(8, 192)]),
    "cross attention": Case(
        "product product attention", (1, 300, 8), _crossed, lambda: [nn.Linear(8, n) for n in (32, 32, 96)]
    ),
    "attention by hand": Case("product attention", (2, 64, 8), _by_hand, lambda: [nn.Linear(8, 96)]),
}
