"""Quantize and dequantize layers."""

import torch

from ..errors import UnsupportedError
from .layer import Layer, Rule, along, torch_dtype


def _scale(layer: Layer, x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor | None) -> torch.Tensor:
    """The scale, shaped to broadcast over x."""
    if zero_point is not None and zero_point.any():
        raise UnsupportedError("its zero point isn't 0, and TensorRT quantizes only symmetrically")
    if scale.numel() == 1:
        return scale.reshape(())
    if scale.ndim > 1:
        raise UnsupportedError("block quantization has no rule")
    if layer.axis < 0:
        raise ValueError("a scale for each channel needs the layer's axis to be set")
    if len(scale) != x.shape[layer.axis]:
        raise ValueError(f"it has {len(scale)} scales for axis {layer.axis}")
    return along(scale, layer.axis, x.ndim)


def quantize(
    layer: Layer, x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor | None = None
) -> torch.Tensor:
    y, dtype = x / _scale(layer, x, scale, zero_point), torch_dtype(layer.get_output(0))
    if dtype.is_floating_point:  # the conversion that follows rounds, with ties to even
        return y.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return y.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def dequantize(
    layer: Layer, x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor | None = None
) -> torch.Tensor:
    return x.float() * _scale(layer, x, scale, zero_point)


RULES: dict[str, Rule] = {"QUANTIZE": quantize, "DEQUANTIZE": dequantize}
