"""Scaled dot-product attention."""

import math

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from .activations import softmax
from .base import as_operand, differ, refuses
from .casts import cast
from .creation import arange
from .elementwise import clamp_min, where
from .linalg import product
from .reductions import amax
from .shapes import repeat_interleave, unsqueeze, with_rank


@refuses("dropout_p")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`. A bool mask is true where a query may attend.

    `dropout_p` is refused.
    """
    ranks = min(query.ndim, key.ndim, value.ndim)
    if ranks < 2 or differ(query.shape[-1], key.shape[-1]) or differ(key.shape[-2], value.shape[-2]):
        raise ShapeError(f"attention can't take the query {query.shape}, key {key.shape} and value {value.shape}")
    if is_causal and attn_mask is not None:
        raise ArgumentError("attention takes attn_mask or is_causal, not both")
    if enable_gqa:
        key, value = (repeat_interleave(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    mask = causal_mask(query.shape[-2], key.shape[-2]) if is_causal else attn_mask
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    result = product(attention_weights(scaled, key, mask), value)
    if attn_mask is None:
        return result
    # torch gives zeros for a query that may attend to nothing.
    mask = as_operand(attn_mask)
    return result * amax(mask if mask.dtype == dtypes.bool_ else mask > -math.inf, -1, True)


def causal_mask(queries: int, keys: int) -> Tensor:
    return arange(keys) < unsqueeze(arange(queries), 1) + 1


def attention_weights(scaled_query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """The softmax of the scores. A bool mask is true where a query may attend; a float one is added."""
    scores = product(scaled_query, key, transposed=True)
    if mask is not None:
        # Half the range is low enough for the softmax, and adding a score to it can't overflow into NaN.
        lowest, mask = -dtypes.largest(scores.dtype) / 2, as_operand(mask)
        bias = where(mask, 0.0, lowest) if mask.dtype == dtypes.bool_ else clamp_min(mask, lowest)
        scores = scores + with_rank(cast(bias, scores.dtype), scores.ndim)
    return softmax(scores, -1)
