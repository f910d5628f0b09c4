"""A layer as the functions that simulate it see it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..backend import layers
from ..backend.datatypes import from_trt
from ..core import dtypes
from ..errors import UnsupportedError
from ..graph import Graph

# Takes a Layer and its inputs, with None for absent ones. Returns a tensor, or a tuple of them.
Rule = Callable[..., Any]


class Layer:
    """Has the attributes of a TensorRT layer, and gives its weights as torch tensors."""

    def __init__(self, raw: Any, graph: Graph, device: str) -> None:
        self.raw = raw
        self.device = device
        self._graph = graph
        self._weights: dict[str, torch.Tensor | None] = {}

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.raw, attribute)

    def read(self, attribute: str) -> torch.Tensor | None:
        """Flat weights in their own type, or None for empty ones. On the CPU they share the network's memory."""
        if attribute not in self._weights:
            array = self._graph.weights(self.raw, attribute)
            if array is None:
                raise UnsupportedError(
                    f"TensorRT can't give its {getattr(self, attribute).dtype.name} {attribute} back"
                )
            self._weights[attribute] = dtypes.to_torch(array).to(self.device) if array.size else None
        return self._weights[attribute]

    def operand(self, attribute: str, given: torch.Tensor | None = None) -> torch.Tensor | None:
        """Weights to compute with: the input that replaces them, if there is one, or else the layer's own."""
        return widen(self.read(attribute)) if given is None else given

    def integers(self, attribute: str, given: torch.Tensor | None) -> list[int] | None:
        """A Dims attribute, or the input that replaces it. None if neither is set."""
        return layers.dims(self.raw, attribute) if given is None else list(given.reshape(-1).tolist())


def torch_dtype(tensor: Any) -> torch.dtype:
    return getattr(torch, from_trt(tensor.dtype).name)


def widen(value: torch.Tensor | None) -> torch.Tensor | None:
    """Narrow floats as float32, in which every layer computes."""
    return value.float() if value is not None and value.is_floating_point() else value


def axes_of(mask: int, rank: int) -> list[int]:
    return [axis for axis in range(rank) if mask >> axis & 1]


def along(values: torch.Tensor, axis: int, rank: int) -> torch.Tensor:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([values.numel() if index == axis % rank else 1 for index in range(rank)])


def choose(table: Mapping[str, Any], member: Any) -> Any:
    """The table's entry for an enum's member. A member that a later TensorRT adds is refused, not guessed at."""
    if member.name not in table:
        raise UnsupportedError(f"{type(member).__name__}.{member.name} has no rule")
    return table[member.name]
