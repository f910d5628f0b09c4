"""Emitting one convolution layer, with weights that a later BatchNorm can replace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Tensor
from .casts import narrowed

Store = Callable[[np.ndarray, np.ndarray], None]  # replaces a layer's weight and bias


@dataclass(frozen=True)
class Geometry:
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    before: tuple[int, ...] = (0, 0)
    after: tuple[int, ...] = (0, 0)
    groups: int = 1
    transposed: bool = False

    def with_leading_axis(self) -> "Geometry":
        """A 1-D convolution as a 2-D one."""
        kernel, stride, dilation = ((1, *values) for values in (self.kernel, self.stride, self.dilation))
        return Geometry(kernel, stride, dilation, (0, *self.before), (0, *self.after), self.groups, self.transposed)

    def output_sizes(self, x: Tensor) -> list[Any]:
        axes = zip(x.shape[2:], self.kernel, self.stride, self.dilation, self.before, self.after)
        return [(size + (p + q - d * (k - 1) - 1)) // s + 1 for size, k, s, d, p, q in axes]


def add_layer(x: Tensor, channels: int, geometry: Geometry, weights: Any, inputs: Any) -> Any:
    return x.network.add(
        "deconvolution_nd" if geometry.transposed else "convolution_nd",
        x.raw,
        channels,
        geometry.kernel,
        weights=weights,
        inputs=inputs,
        stride_nd=geometry.stride,
        dilation_nd=geometry.dilation,
        pre_padding=geometry.before,
        post_padding=geometry.after,
        num_groups=geometry.groups,
    )


def swap_channels(weight: np.ndarray, groups: int) -> np.ndarray:
    """Between a transposed convolution's (in, out / groups, ...) and (out, in / groups, ...)."""
    rows, columns, *kernel = weight.shape
    grouped = weight.reshape(groups, rows // groups, columns, *kernel)
    return grouped.swapaxes(1, 2).reshape(groups * columns, -1, *kernel)


def convolve(
    x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry, site: str = ""
) -> tuple[Tensor, Store]:
    """`weight` has its output channels first, and `bias` may be empty. With a quantizer's `site`, it is quantized."""
    network, dtype, quantized = x.network, x.dtype, None
    if site:
        x, quantized = network.quantizer.layer(x, site, weight, geometry.groups)

    def kernel(weight: np.ndarray) -> np.ndarray:
        return narrowed(swap_channels(weight, geometry.groups) if geometry.transposed else weight, dtype)

    def store(weight: np.ndarray, bias: np.ndarray) -> None:
        if quantized:
            quantized.store(weight)
        else:
            network.set_weights(layer, "kernel", kernel(weight))
        network.set_weights(layer, "bias", narrowed(bias, dtype))

    weights = {"kernel": np.empty(0, dtype) if quantized else kernel(weight), "bias": narrowed(bias, dtype)}
    layer = add_layer(x, len(weight), geometry, weights, {1: quantized.tensor.raw} if quantized else {})
    return network.wrap(layer), store


def convolve_repacked(
    x: Tensor,
    weight: np.ndarray,
    bias: np.ndarray,
    geometry: Geometry,
    repack: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> tuple[Tensor, Store]:
    """`convolve`, for a rewrite that rearranges the weights."""
    result, store = convolve(x, *repack(weight, bias), geometry)
    return result, lambda weight, bias: store(*repack(weight, bias))
