"""`Linear`, `Embedding` and `PReLU`: a weight and one call."""

from typing import Any

from ..errors import ShapeError
from ..graph import Tensor
from ..ops import activations, gathering, linalg
from ..ops.base import as_operand
from ..ops.public import checked
from .arguments import constructor
from .module import Module
from .parameter import Parameter, weight


class Linear(Module):
    """`x @ weight.T + bias`, over the last axis."""

    @constructor("dtype")
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = weight(out_features, in_features)
        self.bias = weight(out_features) if bias else None

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Maps (..., in_features) to (..., out_features), in the network's precision."""
        return linalg.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table with a vector for each index. `max_norm` is refused, and `padding_idx` has no effect."""

    @constructor("max_norm", "dtype")
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = weight(num_embeddings, embedding_dim) if _weight is None else Parameter(_weight)

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any) -> "Embedding":
        """A layer that is already loaded with this table. `freeze` has no effect."""
        table = as_operand(embeddings)
        if table.ndim != 2:
            raise ShapeError(f"an embedding table has 2 axes, but got the shape {table.shape}")
        rows, columns = table.shape
        layer = cls(rows, columns, *args, **kwargs)
        layer.weight = Parameter(table.numpy())
        return layer

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """The vector for each index, in a new last axis. A computed index isn't checked for range."""
        return gathering.embedding(input, self.weight)


class PReLU(Module):
    """`x` where it is positive, and `weight * x` elsewhere, with one learnt slope or one for each channel."""

    @constructor("dtype")
    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        self.num_parameters = num_parameters
        self.weight = weight(num_parameters, fill=init)

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Scales the negative elements of `input`, whose channels are axis 1."""
        return activations.prelu(input, self.weight)
