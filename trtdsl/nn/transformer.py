"""The Transformer layers."""

import copy
import math
from collections.abc import Callable
from typing import Any

from ..errors import ArgumentError
from ..graph import Tensor
from ..ops import activations
from ..ops.attention import causal_mask
from ..ops.base import choice
from ..ops.elementwise import where
from .arguments import constructor
from .attention import MultiheadAttention
from .containers import ModuleList
from .linear import Linear
from .module import Module
from .normalization import LayerNorm

Mask = Tensor | None


class _Layer(Module):
    _decodes: bool

    @constructor("dtype")
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = activations.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if isinstance(activation, str):
            choice("activation", activation, ("relu", "gelu"))
        elif not callable(activation):
            raise ArgumentError(f"activation must be 'relu', 'gelu' or a function, but got {activation!r}")
        self.self_attn = MultiheadAttention(d_model, nhead, bias=bias, batch_first=batch_first)
        if self._decodes:
            self.multihead_attn = MultiheadAttention(d_model, nhead, bias=bias, batch_first=batch_first)
        self.linear1, self.linear2 = Linear(d_model, dim_feedforward, bias), Linear(dim_feedforward, d_model, bias)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2))
        if self._decodes:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm_first = norm_first
        self.activation = getattr(activations, activation) if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: Module, block: Callable[[Tensor], Tensor]) -> Tensor:
        return x + block(norm(x)) if self.norm_first else norm(x + block(x))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.activation(self.linear1(x)))


def _attend(attention: Module, memory: Mask, mask: Mask, padding: Mask, causal: bool) -> Callable[[Tensor], Tensor]:
    def block(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        return attention(x, source, source, padding, need_weights=False, attn_mask=mask, is_causal=causal)[0]

    return block


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block, each with a residual and a LayerNorm."""

    _decodes = False

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        """Encodes `src`. A bool mask is true where a query may not attend."""
        x = self._residual(src, self.norm1, _attend(self.self_attn, None, src_mask, src_key_padding_mask, is_causal))
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to a memory and a feed-forward block, each with a residual and a LayerNorm."""

    _decodes = True

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Decodes `tgt`, attending to `memory`. A bool mask is true where a query may not attend."""
        x = self._residual(
            tgt, self.norm1, _attend(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        )
        cross = _attend(self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        return self._residual(self._residual(x, self.norm2, cross), self.norm3, self._feed_forward)


class TransformerEncoder(Module):
    """`num_layers` copies of an encoder layer, then `norm`.

    Padded positions hold what the layers compute there, as on torch's path without nested tensors.
    """

    @constructor()
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        """Passes `src` through each layer, with the same masks."""
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """`num_layers` copies of a decoder layer, then `norm`."""

    @constructor()
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Passes `tgt` through each layer, with the same memory and masks."""
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, bool(tgt_is_causal), memory_is_causal)
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """A `TransformerEncoder`, and a `TransformerDecoder` that attends to its result."""

    @constructor("dtype")
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = activations.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        layer = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias
        norms = [LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2)]
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*layer), num_encoder_layers, norms[0]
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*layer), num_decoder_layers, norms[1]
        )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Encodes `src`, and decodes `tgt` with that as the memory."""
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: Any, device: Any = None, dtype: Any = None) -> Tensor:
        """A causal mask of `sz` rows and columns: -inf above the diagonal, and 0 elsewhere."""
        return where(causal_mask(sz, sz), 0.0, -math.inf).to(dtype=dtype)
