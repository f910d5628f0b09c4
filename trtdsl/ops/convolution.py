"""Convolutions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from ..graph import Operation, Tensor
from ..graph.sizes import Sizes
from .base import as_operand, choice, needs_network, network_of, per_axis
from .casts import raw_as, to_compute
from .conv_layer import Geometry, convolve, swap_channels
from .public import Ranked, ranked
from .shapes import reshape, unsqueeze


def spatial(name: str, x: Tensor, rank: int, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a layer that wants a batch axis and 2 or 3 spatial ones to whatever torch accepts."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name} takes {rank + 2} axes, or {rank + 1} unbatched, but got a tensor of shape {x.shape}")
    batched = x.ndim == rank + 2
    full = x if batched else unsqueeze(x, 0)
    result = layer(unsqueeze(full, 2) if rank == 1 else full)
    if batched and rank > 1:
        return result
    shape = result.shape
    return Tensor(reshape(result, [*shape[not batched : 2], *shape[-rank:]]).value)


def check_operands(
    name: str, x: Tensor, weight: Tensor, bias: Tensor | None, rank: int, groups: int, transposed: bool
) -> None:
    if weight.ndim != rank + 2 or min(weight.value.dims) < 1:
        raise ShapeError(f"{name} takes a weight of {rank + 2} static axes, but got the shape {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        raise ShapeError(f"{name} can't split a weight of shape {weight.shape} into groups={groups}")
    channels = [weight.shape[1] * groups, weight.shape[0]]
    takes, gives = channels[::-1] if transposed else channels
    if x.ndim in (rank + 1, rank + 2) and x.value.dims[-rank - 1] != takes:
        raise ShapeError(f"{name} takes {takes} input channels, but got a tensor of shape {x.shape}")
    if bias is not None and bias.value.dims != (gives,):
        raise ShapeError(f"{name} has {gives} output channels, but got a bias of shape {bias.shape}")


@dataclass(eq=False)
class Convolution(Operation):
    """A convolution with constant weights, which it keeps in float32."""

    name: str
    rank: int
    weight: np.ndarray  # output channels first
    bias: np.ndarray  # may be empty
    geometry: Geometry

    @property
    def is_batched(self) -> bool:
        return len(self.output.dims) == self.rank + 2

    def again(self, layer: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Emits it with the weights that it has now, or with another layer in the place of its own."""
        layer = layer or (lambda x: convolve(x, self.weight, self.bias, self.geometry))
        return spatial(self.name, Tensor(self.inputs[0]), self.rank, layer)


def convolved(name: str, input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    rank, network = weight.ndim - 2, input.network
    x, none = Tensor(to_compute(input, name).value), np.empty(0, np.float32)
    if rank == 1:
        weight, geometry = unsqueeze(weight, 2), geometry.with_leading_axis()
    if network_of(weight, bias):  # weights that the network computes
        computed = network.wrap(raw_as(network, weight, x.dtype))
        result = spatial(name, x, rank, lambda x: convolve(x, computed, none, geometry))
        return result if bias is None else result + reshape(bias, [-1] + [1] * rank)

    network.unloaded |= weight.value.unloaded | (frozenset() if bias is None else bias.value.unloaded)
    kernel = weight.value.array.astype(np.float32, copy=False)
    kernel = swap_channels(kernel, geometry.groups) if geometry.transposed else kernel
    offsets = none if bias is None else bias.value.array.astype(np.float32, copy=False)
    result = spatial(name, x, rank, lambda x: convolve(x, kernel, offsets, geometry))
    network.operations.append(Convolution([x.value], result.value, name, rank, kernel, offsets, geometry))
    return result


class _Convolutions(Ranked):
    def conv(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """A convolution. It runs in the network's precision, as under `torch.autocast`."""
        rank, name = self.rank, f"conv{self.rank}d"
        weight, bias = as_operand(weight), None if bias is None else as_operand(bias)
        check_operands(name, input, weight, bias, rank, groups, False)
        stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
        kernel = tuple(weight.shape[2:])
        before, after = paddings(padding, kernel, stride, dilation)
        for size, k, d, a, b in zip(input.shape[-rank:], kernel, dilation, before, after):
            if isinstance(size, int) and size + a + b <= d * (k - 1):
                raise ShapeError(f"{name} has a kernel of {kernel}, too large for a tensor of shape {input.shape}")
        return convolved(name, input, weight, bias, Geometry(kernel, stride, dilation, before, after, groups))


def paddings(padding: Any, kernel: Any, stride: Any, dilation: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding before and after each axis, for numbers, "same" or "valid"."""
    if isinstance(padding, str):
        choice("padding", padding, ("same", "valid"))
        if padding == "same" and max(stride) > 1:
            raise ArgumentError("padding='same' needs stride=1, as in PyTorch")
        totals = [d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation)]
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return per_axis(padding, len(kernel), "padding"), per_axis(padding, len(kernel), "padding")


conv1d = needs_network(ranked(_Convolutions(1).conv))
conv2d = needs_network(ranked(_Convolutions(2).conv))
conv3d = needs_network(ranked(_Convolutions(3).conv))
