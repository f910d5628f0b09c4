"""The steps that compute one layer or one custom node."""

from collections.abc import Sequence
from typing import Any

import torch

from ..backend import layers
from ..errors import Error, PluginError, ShapeError, UnsupportedError
from ..graph import NodeCall
from . import detection, indexing, pointwise, products, quantization, reductions, sampling, shapes, windows
from .layer import Layer, torch_dtype, widen
from .program import Observer, Step

_FAMILIES = (detection, indexing, pointwise, products, quantization, reductions, sampling, shapes, windows)
RULES = {kind: rule for family in _FAMILIES for kind, rule in family.RULES.items()}


class Declared:
    """The type and shape that TensorRT gives a tensor."""

    def __init__(self, tensor: Any) -> None:
        try:
            self.shape = tuple(tensor.shape)
        except (RuntimeError, ValueError):
            raise ShapeError(f"TensorRT finds no valid shape for {tensor.name}") from None
        self.dtype = torch_dtype(tensor)

    def conform(self, value: torch.Tensor, what: str) -> torch.Tensor:
        """The value, rounded to the type. It must have the shape, as far as that is known before a run."""
        if value.ndim != len(self.shape) or any(want not in (-1, got) for want, got in zip(self.shape, value.shape)):
            raise ShapeError(f"{what} has shape {tuple(value.shape)}, but the network declares {self.shape}")
        return value.to(self.dtype)


def explain(error: Exception, where: str, values: Sequence[torch.Tensor | None] = ()) -> Error:
    """A failure within a layer, as an error that names the layer and the shapes of its inputs."""
    if isinstance(error, NotImplementedError):  # ours, or torch's for a type
        return UnsupportedError(f"can't simulate {where}: {error}")
    sizes = ", ".join(str(tuple(value.shape)) for value in values if value is not None)
    failure = Error if isinstance(error, torch.OutOfMemoryError) else ShapeError
    return failure(f"{where} failed{f' on inputs of shape {sizes}' if sizes else ''}: {error}")


def layer_step(layer: Layer, inputs: Sequence[Any], rounds: bool = True) -> Step:
    kind, outputs = layers.kind(layer.raw), layers.outputs(layer.raw)
    try:
        if kind not in RULES:
            raise UnsupportedError(f"{kind} layers have no rule")
        declared = [Declared(tensor) for tensor in outputs]
    except Error as error:
        raise explain(error, layer.name) from None
    if not rounds:
        declared[0].dtype = torch.float32

    def run(values: Sequence[torch.Tensor | None], observe: Observer | None) -> list[torch.Tensor]:
        try:
            result = RULES[kind](layer, *(values if kind == "SHAPE" else map(widen, values)))
            results = result if isinstance(result, tuple) else (result,)
            return [tensor.conform(value, "its result") for tensor, value in zip(declared, results, strict=True)]
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
            if kind == "ASSERTION":
                raise
            raise explain(error, layer.name, values) from error

    return Step([None if tensor is None else tensor.name for tensor in inputs], names(outputs), run)


def call_step(call: NodeCall, device: str) -> Step:
    declared, outputs = [Declared(tensor) for tensor in call.outputs], names(call.outputs)

    def run(values: Sequence[torch.Tensor], observe: Observer | None) -> list[torch.Tensor]:
        # Copies, since a function that writes to its arguments would change weights, feeds and other layers' inputs.
        results = call.reference(*(value.clone(memory_format=torch.contiguous_format) for value in values))
        results = [results] if isinstance(results, torch.Tensor) else results
        if len(results) != len(outputs):
            raise PluginError(f"the custom node behind {outputs[0]} gave {len(results)} results, not {len(outputs)}")
        return [
            tensor.conform(torch.as_tensor(value, device=device), f"the custom node's result {name}")
            for tensor, value, name in zip(declared, results, outputs)
        ]

    return Step(names(call.inputs), outputs, run)


def names(tensors: Sequence[Any]) -> list[str]:
    return [tensor.name for tensor in tensors]
