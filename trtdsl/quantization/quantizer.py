"""Where Q/DQ pairs go, and their scales."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import CalibrationError
from ..graph import Graph, Tensor, Value
from ..ops.casts import narrowed


def quantize(x: Tensor, scale: Tensor, dtype: DType, axis: int | None = None) -> Tensor:
    """A Q/DQ pair. RTX builds wrong axes and scale types without a word, so they are checked here."""
    if scale.dtype != x.dtype or scale.value.dims != (() if axis is None else (x.value.dims[axis],)) or not x.ndim:
        raise CalibrationError(f"the scale {scale} doesn't fit {x} along axis {axis}")
    network = x.network
    options: dict[str, Any] = {} if axis is None else {"axis": axis}
    quantized = network.add("quantize", x.raw, scale.raw, to_trt(dtype), **options).get_output(0)
    return network.emit("dequantize", quantized, scale.raw, to_trt(x.dtype), **options)


def scales_for(largest: Any, quantized: DType, dtype: DType) -> np.ndarray:
    """Positive scales, in `dtype`, that map `largest` to the end of the quantized range."""
    floor = 2.0**-24 if dtype == dtypes.float16 else 1e-30
    scales = np.asarray(np.maximum(np.asarray(largest, np.float32) / dtypes.largest(quantized), floor))
    narrow = narrowed(scales, dtype)
    # A small fp16 scale has few digits. Rounded down, it would clip the largest values.
    return np.where(narrow < scales * 0.99, np.nextafter(narrow, np.array(np.inf, dtype)), narrow)


class QuantizedWeight:
    """A constant with a scale for each output channel, its first axis. Folding can replace its numbers."""

    def __init__(self, network: Graph, weight: np.ndarray, quantized: DType) -> None:
        self.network, self.dtype, self.quantized = network, network.dtype, quantized
        # With a scale for each row, RTX's FP8 matrix product rounds its sums to fp16 before scaling, and overflows.
        self.axis = None if quantized == dtypes.float8 and weight.ndim == 2 else 0
        self.layers = [network.add("constant", a.shape, weights={"weights": a}) for a in self._arrays(weight)]
        self.tensor = quantize(network.wrap(self.layers[0]), network.wrap(self.layers[1]), quantized, self.axis)

    def _arrays(self, weight: np.ndarray) -> list[np.ndarray]:
        largest = np.abs(weight).reshape(len(weight), -1).max(axis=None if self.axis is None else 1)
        return [narrowed(weight, self.dtype), scales_for(largest, self.quantized, self.dtype)]

    def store(self, weight: np.ndarray) -> None:
        for layer, array in zip(self.layers, self._arrays(weight)):
            self.network.set_weights(layer, "weights", array)


class Quantizer:
    """Quantizes the inputs of weighted layers and of residual sums. With no `dtype`, it only notes them in `sites`.

    A site is named by its module's path and its place in that module, so the names hold for any mix of precisions.
    """

    def __init__(self, dtype: DType | None = None, ranges: Mapping[str, float] = {}) -> None:
        self.dtype, self.ranges = dtype, ranges
        self.sites: dict[str, Value] = {}
        self._counts: Counter[str] = Counter()

    def site(self, x: Tensor, role: str = "input") -> str:
        stem = f"{x.network.path}/{role}"
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1}"

    def _activation(self, x: Tensor, name: str) -> Tensor:
        value = self.sites[name] = x.value
        if self.dtype is None:
            value.used = True
            return x
        if name not in self.ranges:
            raise CalibrationError(f"the calibration has no range for {name}; it was made for another model")
        key = ("quantized", self.dtype)
        if key not in value.derived:  # one pair serves every reader, as TensorRT's fusions expect
            scale = x.network.constant(scales_for(self.ranges[name], self.dtype, x.dtype))
            value.derived[key] = quantize(x, scale, self.dtype).value
        return Tensor(value.derived[key])

    def layer(self, x: Tensor, name: str, weight: np.ndarray, groups: int = 1) -> tuple[Tensor, QuantizedWeight | None]:
        """The input and weight for a convolution or linear layer. The weight is None if the layer stays in floats."""
        if self.dtype == dtypes.float8 and (groups > 1 or weight.shape[0] % 16 or weight.shape[1] % 16):
            return x, None  # TensorRT has no FP8 kernels for these
        return self._activation(x, name), None if self.dtype is None else QuantizedWeight(x.network, weight, self.dtype)

    def residual(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Quantizes the skip input of a sum whose other input comes out of a convolution, so that the two can fuse."""
        if not all(isinstance(x, Tensor) and not x.is_constant and x.is_floating_point() for x in (a, b)):
            return a, b
        name = self.site(a, "skip")
        if a.value.dims != b.value.dims or a.ndim < 3:
            return a, b
        if a.value.producer:
            return a, self._activation(b, name)
        return (self._activation(a, name), b) if b.value.producer else (a, b)
