"""Scaled dot-product attention."""

import math
from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from .activations import softmax
from .base import as_operand, differ, is_number, network_of, refuses, same
from .casts import cast
from .creation import arange
from .elementwise import clamp_min, where
from .linalg import product, product_type
from .reductions import amax
from .shapes import repeat_interleave, unexpanded, unsqueeze, with_rank

_HEADROOM = 64  # how far past fp16's range scores may go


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
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if attn_mask is None:
        causal = causal_mask(query.shape[-2], key.shape[-2]) if is_causal else None
        return product(attention_weights(query, key, causal, scale), value)
    mask = as_operand(attn_mask)
    if not mask.is_constant and same(unexpanded(with_rank(mask, max(mask.ndim, 2))).shape[-2], 1):
        mask = unexpanded(mask)
    weights = attention_weights(query, key, mask, scale)
    # torch gives zeros for a query that may attend to nothing. After the attention, that takes a kernel of its own.
    attends = amax(mask if mask.dtype == dtypes.bool_ else cast(mask, dtypes.float32) > -math.inf, -1, True)
    if mask.ndim < 2 or same(mask.shape[-2], 1):
        return product(weights, value * attends)
    return product(weights, value) * attends


def causal_mask(queries: int, keys: int) -> Tensor:
    return arange(keys) < unsqueeze(arange(queries), 1) + 1


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: Any) -> Tensor:
    """The softmax of the scores. A bool mask is true where a query may attend; a float one is added."""
    if network_of(query, key) is None or product_type([query, key]) != dtypes.float16:
        scores = product(query * scale, key, transposed=True)
        # Half the range is low enough for the softmax, and adding a score to it can't overflow into NaN.
        lowest = -dtypes.largest(scores.dtype) / 2
        return softmax(_masked(scores, mask, lowest, lowest), -1)
    scores = wide_scores(query, key, scale)
    # A float mask's floor swallows ordinary scores, as -1e9 does in torch.
    return cast(softmax(_masked(scores, mask, -(2.0**16) * _HEADROOM, -(2.0**29)), -1), dtypes.float16)


def wide_scores(query: Tensor, key: Tensor, scale: Any, transposed: bool = True) -> Tensor:
    """The scaled product of fp16 queries and keys, in float32."""
    # TensorRT fuses this form into one kernel, whose scores are then float32. Float32 operands would undo the fusion.
    # The product is shrunk so that it fits fp16 where it isn't fused, by a power of two so that it keeps its digits.
    shrink = 2.0 ** math.floor(math.log2(abs(scale))) / _HEADROOM if is_number(scale) and scale else 1 / _HEADROOM
    return cast(product(query * shrink, key, transposed), dtypes.float32) * (scale / shrink)


def _masked(scores: Tensor, mask: Tensor | None, fill: float, floor: float) -> Tensor:
    """`fill` is added where a bool mask is false, and a float mask is first raised to `floor`."""
    if mask is None:
        return scores
    mask = as_operand(mask)
    bias = where(mask, 0.0, fill) if mask.dtype == dtypes.bool_ else clamp_min(cast(mask, scores.dtype), floor)
    return scores + with_rank(cast(bias, scores.dtype), scores.ndim)
