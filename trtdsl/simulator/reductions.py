"""Layers that combine the elements along some axes."""

import torch
import torch.nn.functional as F

from .layer import Layer, Rule, axes_of, choose


def _extreme(x: torch.Tensor, largest: bool) -> torch.Tensor:
    if x.shape[-1]:
        return x.amax(-1) if largest else x.amin(-1)
    # Over no elements, the result is the operation's identity.
    if x.is_floating_point():
        return x.new_full(x.shape[:-1], -torch.inf if largest else torch.inf)
    return x.new_full(x.shape[:-1], torch.iinfo(x.dtype).min if largest else torch.iinfo(x.dtype).max)


_REDUCTIONS: dict[str, Rule] = {
    "SUM": lambda x: x.sum(-1),
    "PROD": lambda x: x.prod(-1),
    "MAX": lambda x: _extreme(x, largest=True),
    "MIN": lambda x: _extreme(x, largest=False),
    "AVG": lambda x: x.mean(-1) if x.is_floating_point() else x.sum(-1).div(x.shape[-1], rounding_mode="trunc"),
}


def reduce(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    axes = axes_of(layer.axes, x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    y = choose(_REDUCTIONS, layer.op)(x.permute(kept + axes).unsqueeze(-1).flatten(len(kept)))
    return y.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if layer.keep_dims else y


def topk(layer: Layer, x: torch.Tensor, k: torch.Tensor | None = None) -> tuple[torch.Tensor, ...]:
    (axis,) = axes_of(layer.axes, x.ndim)
    # A stable sort, because of equal elements TensorRT takes the one with the smaller index.
    ordered = x.sort(dim=axis, descending=choose({"MAX": True, "MIN": False}, layer.op), stable=True)
    return tuple(part.narrow(axis, 0, layer.k if k is None else int(k)) for part in ordered)


def cumulative(layer: Layer, x: torch.Tensor, axis: torch.Tensor) -> torch.Tensor:
    dim = int(axis)
    y = choose({"SUM": torch.cumsum}, layer.op)(x.flip(dim) if layer.reverse else x, dim)
    if layer.exclusive and y.numel():
        y = y.roll(1, dim)
        y.select(dim, 0).zero_()
    return y.flip(dim) if layer.reverse else y


def softmax(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    (axis,) = axes_of(layer.axes, x.ndim)
    return x.softmax(axis)


def normalization(layer: Layer, x: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    axes, groups, y = axes_of(layer.axes, x.ndim), layer.num_groups, x
    if groups > 1:
        y, axes = x.unflatten(1, (groups, -1)), [2] + [axis + 1 for axis in axes if axis > 1]
        if not getattr(layer, "is_v2", False):  # the first version has a scale and a bias for each group
            scale, bias = (
                part.repeat_interleave(y.shape[2], 1) if part.shape[1] > 1 else part for part in (scale, bias)
            )
    y = y - y.mean(axes, keepdim=True)
    y = y * (y.square().mean(axes, keepdim=True) + layer.epsilon).rsqrt()
    return y.reshape(x.shape) * scale + bias


def lrn(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    size = layer.window_size
    squares = F.pad(x.square(), (0, 0, 0, 0, (size - 1) // 2, size // 2))
    return x / (layer.k + layer.alpha * squares.unfold(-3, size, 1).mean(-1)) ** layer.beta


RULES: dict[str, Rule] = {
    "REDUCE": reduce,
    "TOPK": topk,
    "CUMULATIVE": cumulative,
    "SOFTMAX": softmax,
    "NORMALIZATION": normalization,
    "LRN": lrn,
}
