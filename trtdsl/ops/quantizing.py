"""Q and DQ layers, and their scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import CalibrationError
from ..graph import Graph, Operation, Tensor
from .casts import narrowed


@dataclass(eq=False)
class QuantizedPorts(Operation):
    """The tensors that a custom node takes and gives in INT8, all as `inputs`, with their keys in a calibration."""

    keys: list[str]


def range_of(network: Graph, key: str) -> float:
    if key not in network.ranges:
        raise CalibrationError(f"the calibration has no range for {key}; it was made for another model")
    return network.ranges[key]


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
