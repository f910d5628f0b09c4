"""DINOv2, with the keys of transformers' files."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from . import blocks
from .records.config import Config, Reader
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, count, stored

PATCH = 14


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float, activation: str) -> None:
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attention = nn.ModuleDict({f"{part}_proj": nn.Linear(width, width) for part in "qkvo"})
        inner, outer = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential({"fc1": inner, "activation_fn": blocks.activation(activation), "fc2": outer})
        self.layer_scale1, self.layer_scale2 = nn.Parameter(td.ones(width)), nn.Parameter(td.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        y, (query, key, value, out) = self.norm1(x), self.attention.values()
        x = x + out(blocks.attend(query(y), key(y), value(y), self.heads)) * self.layer_scale1
        return x + self.mlp(self.norm2(x)) * self.layer_scale2


class DINOv2(Respelling):
    """Returns each image's embedding, which is its class token. `tokens` gives those of its patches too.

    Images may have any size. The positions were learnt at `image_size`, and are interpolated.
    """

    spellings = {
        r"attention\.attention\.([qkv])[a-z]+": r"attention.\1_proj",
        r"attention\.output\.dense": "attention.o_proj",
        r"\.lambda1$": "",
        r"\bmask_token$": None,  # only training uses it
        r"\b(encoder|embeddings|patch_embeddings)\.": "",
    }

    def __init__(
        self, width: int, depth: int, image_size: int = 518, num_heads: int | None = None, eps: float = 1e-6,
        activation: str = "gelu",
    ) -> None:  # fmt: skip
        self.side, self.projection = image_size // PATCH, nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(td.empty(1, 1, width))
        self.position_embeddings = nn.Parameter(td.empty(1, 1 + self.side**2, width))
        self.layer = nn.Sequential(*(Block(width, num_heads or width // 64, eps, activation) for _ in range(depth)))
        self.layernorm = nn.LayerNorm(width, eps)

    def tokens(self, x: Tensor) -> Tensor:
        """(batch, 1 + patches, width)"""
        patches, first, rest = self.projection(x), self.position_embeddings[:, :1], self.position_embeddings[:, 1:]
        positions = F.interpolate(rest.mT.unflatten(2, (self.side, -1)), patches.shape[2:], mode="bicubic")
        start = (self.cls_token + first).expand(x.shape[0], -1, -1)
        return self.layernorm(self.layer(td.cat([start, (patches + positions).flatten(2).mT], dim=1)))

    def forward(self, x: Tensor) -> Tensor:
        return self.tokens(x)[:, 0]


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    table = stored(state, "position_embeddings")
    size = math.isqrt(table.shape[1]) * PATCH if table is not None and table.ndim == 3 else 518
    return {} if size == 518 else {"image_size": size}


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    if (token := stored(state, "embeddings.cls_token")) is None:
        return None
    return {"hidden_size": token.size, "num_hidden_layers": count(state, r"\blayer\.\d+")}


def options_of(config: Config) -> dict[str, Any]:
    config.require(qkv_bias=True, mlp_ratio=4, use_swiglu_ffn=False, patch_size=PATCH, num_channels=3)
    heads = "num_attention_heads", config.get("hidden_size", 768) // 64
    return config.options(activation=("hidden_act", "gelu"), eps=("layer_norm_eps", 1e-6), num_heads=heads)


dinov2_small = partial(DINOv2, 384, 12)
dinov2_base = partial(DINOv2, 768, 12)
dinov2_large = partial(DINOv2, 1024, 24)

spec = partial(
    ModelSpec,
    preprocessing=Preprocessing(interpolation="bicubic"),
    task="embedding",
    checkpoint_format="a Hugging Face id such as facebook/dinov2-base, or a .bin",
    infer_options=options_in,
    transformers=Reader("dinov2", sizes_in, options_of),
)
MODELS = {
    "dinov2_small": spec(dinov2_small, weights="facebook/dinov2-small"),
    "dinov2_base": spec(dinov2_base),
    "dinov2_large": spec(dinov2_large),
}
