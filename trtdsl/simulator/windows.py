"""Layers that slide a window over the last two or three axes: convolution, deconvolution and pooling."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from .layer import Layer, Rule, along, choose

Padding = list[tuple[int, int]]


def pad(x: torch.Tensor, padding: Padding, value: float = 0) -> torch.Tensor:
    """Pads the last axes by (before, after) each. Negative amounts crop."""
    amounts = [amount for pair in reversed(padding) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


def _padding(layer: Layer, same: Sequence[int]) -> Padding:
    """The layer's padding, given the total for each axis that the SAME modes would need."""
    halves = [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in same]
    explicit = list(zip(layer.pre_padding, layer.post_padding))
    modes = {"EXPLICIT_ROUND_DOWN": explicit, "EXPLICIT_ROUND_UP": explicit, "SAME_UPPER": halves}
    return list(choose(modes | {"SAME_LOWER": [pair[::-1] for pair in halves]}, layer.padding_mode))


def _window_padding(layer: Layer, x: torch.Tensor, window: Sequence[int]) -> tuple[Padding, Padding]:
    """The padding, and the overhang beyond it that rounding the output's size up adds."""
    axes = list(zip(x.shape[-len(window) :], window, layer.stride_nd))
    padding = _padding(layer, [(size - 1) // stride * stride + span - size for size, span, stride in axes])
    if layer.padding_mode.name != "EXPLICIT_ROUND_UP":
        return padding, []
    return padding, [(0, (span - size - sum(pair)) % stride) for (size, span, stride), pair in zip(axes, padding)]


def _spans(layer: Layer) -> list[int]:
    return [1 + dilation * (size - 1) for size, dilation in zip(layer.kernel_size_nd, layer.dilation_nd)]


def _kernel(layer: Layer, given: torch.Tensor | None, *channels: int) -> torch.Tensor:
    kernel = layer.operand("kernel", given)
    if kernel is None:
        raise ValueError("it has no kernel")
    return kernel.reshape(*channels, *layer.kernel_size_nd)


def _batched(x: torch.Tensor, rank: int) -> tuple[torch.Tensor, Sequence[int]]:
    """The input with one batch axis, and the leading axes that it stands for."""
    return x.unsqueeze(0).flatten(0, -rank - 2), x.shape[: -rank - 1]


def convolution(
    layer: Layer, x: torch.Tensor, kernel: torch.Tensor | None = None, bias: torch.Tensor | None = None
) -> torch.Tensor:
    rank = len(layer.kernel_size_nd)
    x, batch = _batched(x, rank)
    padding, overhang = _window_padding(layer, x, _spans(layer))
    kernel = _kernel(layer, kernel, layer.num_output_maps, x.shape[1] // layer.num_groups)
    bias = layer.operand("bias", bias)
    y = getattr(F, f"conv{rank}d")(
        pad(pad(x, padding), overhang),
        kernel,
        None if bias is None else bias.reshape(-1),
        stride=tuple(layer.stride_nd),
        dilation=tuple(layer.dilation_nd),
        groups=layer.num_groups,
    )
    return y.reshape(*batch, *y.shape[1:])


def deconvolution(
    layer: Layer, x: torch.Tensor, kernel: torch.Tensor | None = None, bias: torch.Tensor | None = None
) -> torch.Tensor:
    rank = len(layer.kernel_size_nd)
    x, batch = _batched(x, rank)
    y = getattr(F, f"conv_transpose{rank}d")(
        x,
        _kernel(layer, kernel, x.shape[1], layer.num_output_maps // layer.num_groups),
        stride=tuple(layer.stride_nd),
        dilation=tuple(layer.dilation_nd),
        groups=layer.num_groups,
    )
    padding = _padding(layer, [span - stride for span, stride in zip(_spans(layer), layer.stride_nd)])
    y = pad(y, [(-before, -after) for before, after in padding])
    if (bias := layer.operand("bias", bias)) is not None:
        y = y + along(bias, 1, y.ndim)
    return y.reshape(*batch, *y.shape[1:])


def pooling(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    window, stride = tuple(layer.window_size_nd), tuple(layer.stride_nd)
    x, batch = _batched(x.float(), len(window))
    padding, overhang = _window_padding(layer, x, window)

    def largest() -> torch.Tensor:
        padded = pad(pad(x, padding, -torch.inf), overhang, -torch.inf)
        return getattr(F, f"max_pool{len(window)}d")(padded, window, stride)

    def total(padded: torch.Tensor) -> torch.Tensor:
        return getattr(F, f"avg_pool{len(window)}d")(pad(padded, overhang), window, stride, divisor_override=1)

    def average() -> torch.Tensor:
        # The divisor is the window's overlap with the input, padded or not. The overhang never counts.
        counted = pad(x.new_ones(1, 1, *x.shape[2:]), padding, 0 if layer.average_count_excludes_padding else 1)
        return total(pad(x, padding)) / total(counted)

    def blend() -> torch.Tensor:
        return torch.lerp(largest(), average(), layer.blend_factor)

    y = choose({"MAX": largest, "AVERAGE": average, "MAX_AVERAGE_BLEND": blend}, layer.type)()
    return y.reshape(*batch, *y.shape[1:])


RULES: dict[str, Rule] = {
    "CONVOLUTION": convolution,
    "DECONVOLUTION": deconvolution,
    "POOLING": pooling,
    "PADDING": lambda layer, x: pad(x, list(zip(layer.pre_padding_nd, layer.post_padding_nd))),
}
