"""Rewrites of convolutions inside a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import layers, trt
from ..graph import Graph, Tensor
from ..ops.casts import narrowed
from ..ops.conv_layer import Geometry, Store, convolve, convolve_repacked
from ..ops.linalg import linear
from ..ops.padding import pad
from ..ops.shapes import cat


def split_kernel(
    network: Graph, x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> Callable[[], tuple[Tensor, Store]] | None:
    """A deep 3×3 convolution with few outputs keeps few multiprocessors busy. Each tap or row of its kernel becomes
    output channels of its own instead, and the shifted results are summed."""
    usual = Geometry((3, 3), geometry.stride, before=(1, 1), after=(1, 1))
    if geometry != usual or min(x.value.dims) < 1 or min(weight.shape[:2]) < 256:
        return None
    (height, width), (sh, sw), outputs = geometry.output_sizes(x), geometry.stride, len(weight)
    pixels = x.shape[0] * height * width
    if pixels > 200 or outputs > 512:
        return None
    by_tap = pixels <= 64 and (sh, sw) == (1, 1)
    offsets = [(i, j) for i in range(3) for j in range(3 if by_tap else 1)]

    def repack(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [weight[:, :, i : i + 1, j : j + 1 if by_tap else 3] for i, j in offsets]
        # The centre is the one part that never reads the padding, so it carries the bias.
        return np.concatenate(parts), np.pad(bias, len(offsets) // 2 * len(bias))

    def emit() -> tuple[Tensor, Store]:
        new = Geometry((1, 1)) if by_tap else Geometry((1, 3), (1, sw), before=(1, 1), after=(1, 1))
        y, store = convolve_repacked(x, weight, bias, new, repack)
        y = pad(y, (1, 1, 1, 1)) if by_tap else y
        first, *rest = (
            part[:, :, i : i + sh * (height - 1) + 1 : sh, j : j + width].float()
            for part, (i, j) in zip(y.chunk(len(offsets), 1), offsets)
        )
        return sum(rest, first).to(x.dtype), store

    return emit


def conv_as_matmul(
    network: Graph, x: Tensor, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> Callable[[], tuple[Tensor, Store]] | None:
    """A 1×1 convolution on one pixel, as in squeeze-and-excitation, is a matrix product, which has better kernels."""
    if geometry != Geometry((1, 1)) or x.value.dims[2:] != (1, 1):
        return None

    def arrays(weight: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        offsets = bias if bias.size else np.zeros(len(weight), np.float32)
        return [narrowed(weight[:, :, 0, 0], x.dtype), narrowed(offsets[None], x.dtype)]

    def emit() -> tuple[Tensor, Store]:
        constants = [network.add("constant", a.shape, weights={"weights": a}) for a in arrays(weight, bias)]

        def store(weight: np.ndarray, bias: np.ndarray) -> None:
            for layer, array in zip(constants, arrays(weight, bias)):
                network.set_weights(layer, "weights", array)

        y = linear(x.flatten(1), *map(network.wrap, constants))
        return Tensor(y[:, :, None, None].value), store

    return emit


def _is_pointwise(layer: Any) -> bool:
    if layer is None or layers.kind(layer) != "CONVOLUTION" or layer.num_inputs > 1 or layer.num_groups > 1:
        return False
    return tuple(layer.kernel_size_nd) == (1, 1) and not any((*layer.pre_padding, *layer.post_padding))


def merge_shortcut(network: Graph, a: Any, b: Any, op: Any) -> Callable[[], Tensor] | None:
    """The sum of two widening 1×1 convolutions, as one on their joined inputs. That spares a trip to memory."""
    pair: list[Any] = [network.makers.get(tensor.name) for tensor in (a, b)]
    if op != trt.ElementWiseOperation.SUM or not all(map(_is_pointwise, pair)):
        return None
    shape = tuple(a.shape)
    depth = sum(layer.get_input(0).shape[1] for layer in pair)
    if shape != tuple(b.shape) or min(shape[1:]) < 1 or depth > min(shape[1], 768):
        return None
    if shape[0] < 0 and len(set(network.shapes([a, b]))) > 1:  # one batch may be broadcast over the other
        return None

    def emit() -> Tensor:
        inputs = [
            network.wrap(layer.get_input(0))[:, :, :: layer.stride_nd[0], :: layer.stride_nd[1]] for layer in pair
        ]
        weight = np.concatenate([network.buffers[layer.name, "kernel"] for layer in pair], axis=1)
        biases = [bias.astype(np.float32) for layer in pair if (bias := network.buffers[layer.name, "bias"]).size]
        return convolve(cat(inputs, 1), weight, sum(biases, np.zeros(shape[1], np.float32)), Geometry((1, 1)))[0]

    return emit
