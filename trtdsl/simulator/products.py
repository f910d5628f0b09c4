"""Matrix products, attention and rotary embedding."""

import torch

from ..errors import UnsupportedError
from .indexing import checked
from .layer import Layer, Rule, choose


def matrix_multiply(layer: Layer, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    def matrix(x: torch.Tensor, operation: str, vector_axis: int) -> torch.Tensor:
        return x.unsqueeze(vector_axis) if operation == "VECTOR" else x.mT if operation == "TRANSPOSE" else x

    left, right = layer.op0.name, layer.op1.name
    y = matrix(a, left, -2) @ matrix(b, right, -1)
    y = y.squeeze(-2) if left == "VECTOR" else y
    return y.squeeze(-1) if right == "VECTOR" else y


def attention(layer: Layer, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
    """The rule of the output layer, which is given the inputs of the input layer."""
    options = layer.attention
    for option in ("normalization_quantize_scale", "query_lengths", "key_value_lengths"):
        if getattr(options, option, None) is not None:
            raise UnsupportedError(f"attention with {option} has no rule")
    k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
    scores = q @ k.mT
    mask = None if options.mask is None else rest[0]
    rows, columns = scores.shape[-2:]
    if hasattr(options, "causal_kind"):
        diagonal = choose({"NONE": None, "UPPER_LEFT": 0, "LOWER_RIGHT": columns - rows}, options.causal_kind)
    else:
        diagonal = 0 if options.causal else None
    if diagonal is not None:
        mask = torch.ones(rows, columns, dtype=torch.bool, device=q.device).tril(diagonal)
    normalized = choose({"SOFTMAX": True, "NONE": False}, options.norm_op)
    if mask is not None:
        if not normalized:
            raise UnsupportedError("attention with a mask but no softmax has no rule")
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)
    return (scores.softmax(-1) if normalized else scores) @ v


def rotary_embedding(
    layer: Layer, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, positions: torch.Tensor | None = None
) -> torch.Tensor:
    width = layer.rotary_embedding_dim or x.shape[-1]
    cos, sin = (
        (cache if positions is None else cache[checked(positions, len(cache))]).unsqueeze(1) for cache in (cos, sin)
    )
    pair_axis = -1 if layer.interleaved else -2
    a, b = x[..., :width].unflatten(-1, (-1, 2) if layer.interleaved else (2, -1)).unbind(pair_axis)
    rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], pair_axis).flatten(-2)
    return torch.cat([rotated, x[..., width:]], -1)


RULES: dict[str, Rule] = {
    "MATRIX_MULTIPLY": matrix_multiply,
    "EINSUM": lambda layer, *operands: torch.einsum(layer.equation, *operands),
    "ATTENTION_OUTPUT": attention,
    "ROTARY_EMBEDDING": rotary_embedding,
}
