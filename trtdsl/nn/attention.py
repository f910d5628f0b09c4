"""`MultiheadAttention`."""

import math
from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..ops.attention import attention_weights, causal_mask, scaled_dot_product_attention
from ..ops.base import as_operand
from ..ops.elementwise import where
from ..ops.linalg import linear
from ..ops.padding import pad
from ..ops.public import checked
from ..ops.shapes import cat
from .arguments import constructor
from .linear import Linear
from .module import Module
from .parameter import weight


def _additive(mask: Any) -> Tensor:
    """Here, unlike in scaled_dot_product_attention, a true entry is one that may not be attended to."""
    mask = as_operand(mask)
    return where(mask, -math.inf, 0.0) if mask.dtype == dtypes.bool_ else mask


class MultiheadAttention(Module):
    """Attention with `num_heads` heads, between projections of its inputs and of its result."""

    @constructor("dtype")
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ArgumentError(f"embed_dim={embed_dim} doesn't split into num_heads={num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim, self.batch_first = kdim or embed_dim, vdim or embed_dim, batch_first
        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(3 * embed_dim, embed_dim) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else weight(embed_dim, size) for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = weight(3 * embed_dim) if bias else None
        self.bias_k, self.bias_v = (weight(1, 1, embed_dim) if add_bias_kv else None for _ in range(2))
        self.add_zero_attn, self.dropout = add_zero_attn, dropout
        self.out_proj = Linear(embed_dim, embed_dim, bias)

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        """Query, key and value, each as (batch, heads, length, head_dim)."""
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        order = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
        heads = self.num_heads, self.head_dim
        return [linear(*args).unflatten(-1, heads).permute(order) for args in zip(inputs, weights, biases)]  # type: ignore[arg-type]

    def _extended(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Keys or values with the learnt position and the zero one, which every query may attend to."""
        if bias is not None:
            x = cat([x, bias.view(self.num_heads, 1, -1).expand(x.shape[0], -1, -1, -1)], 2)
        return pad(x, (0, 0, 0, int(self.add_zero_attn)))

    @checked
    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the weights if `need_weights`. A bool mask is true where a query may not attend.

        Unlike torch, `is_causal` needs no `attn_mask`.
        """
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            raise ShapeError(f"attention takes 2 or 3 axes, but got {query.shape}, {key.shape} and {value.shape}")
        batch_axis, batched = int(not self.batch_first), query.ndim == 3
        q, k, v = self._project(*(x if batched else x.unsqueeze(batch_axis) for x in (query, key, value)))
        if attn_mask is None and is_causal:
            attn_mask = ~causal_mask(q.shape[2], k.shape[2])
        mask = None if attn_mask is None else _additive(attn_mask)
        if mask is not None and mask.ndim == 3:
            mask = mask.unflatten(0, (-1, self.num_heads))
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask)[..., None, None, :]
            mask = padding if mask is None else mask + padding
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        mask = None if mask is None else pad(mask, (0, (self.bias_k is not None) + self.add_zero_attn))
        weights = attention_weights(q, k, mask, self.head_dim**-0.5) if need_weights else None
        mixed = scaled_dot_product_attention(q, k, v, mask) if weights is None else weights @ v
        result = self.out_proj(mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)).flatten(2))
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        return result if batched else result.squeeze(batch_axis), weights
