"""The Vision Transformer, with torchvision's keys. It also loads the files of transformers' ViT classifier."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import Self

import trtdsl as td
from trtdsl import Tensor, nn

from .blocks import mlp
from .records.config import Config, Reader
from .spec import SIGNED, ModelSpec, Preprocessing
from .spelling import Respelling, count, stored

_QUERY = re.compile(r"(?<=\.attention\.)(attention\.query|q_proj)(?=\.)")  # in transformers' files, and in its models
_OLDER_PARTS = "attention.query", "attention.key", "attention.value"


class Block(nn.Module):
    def __init__(self, width: int, heads: int, activation: str = "gelu") -> None:
        self.ln_1 = nn.LayerNorm(width, eps=1e-6)
        self.self_attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.ln_2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = mlp(width, activation)

    def forward(self, x: Tensor) -> Tensor:
        y = self.ln_1(x)
        x = x + self.self_attention(y, y, y, need_weights=False)[0]  # by F.scaled_dot_product_attention
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    def __init__(self, length: int, width: int, depth: int, heads: int, activation: str = "gelu") -> None:
        self.pos_embedding = nn.Parameter(td.empty(1, length, width))
        self.layers = nn.ModuleDict(
            {f"encoder_layer_{index}": Block(width, heads, activation) for index in range(depth)}
        )
        self.ln = nn.LayerNorm(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pos_embedding
        for block in self.layers.values():
            x = block(x)
        return self.ln(x)


class VisionTransformer(Respelling):
    """A classifier that attends over the patches of a square image, `image_size` pixels a side.

    `num_heads` replaces the variant's `heads`. `eps` is LayerNorm's: by default, that of the checkpoint's library.
    """

    from_transformers = False  # such weights were trained with another eps, and on pixels from -1 to 1
    spellings = {
        r"mlp\.(linear_1|fc1)|intermediate\.dense": "mlp.0",
        r"mlp\.activation_fn|intermediate\.intermediate_act_fn": "mlp.1",
        r"\battention\.(output\.dense|o_proj)": "self_attention.out_proj",
        r"mlp\.(linear_2|fc2)|output\.dense": "mlp.3",
        r"attention\.(attention\.query|q_proj)\.": "self_attention.in_proj_",
        r"attention\.(attention\.(key|value)|[kv]_proj)": None,
        r"layernorm_before": "ln_1",
        r"layernorm_after": "ln_2",
        r"vit\.(encoder\.layer|layers)\.": "encoder.layers.encoder_layer_",
        r"vit\.embeddings\.cls_token": "class_token",
        r"vit\.embeddings\.position_embeddings": "encoder.pos_embedding",
        r"vit\.embeddings\.patch_embeddings\.projection": "conv_proj",
        r"vit\.layernorm": "encoder.ln",
        r"classifier\.": "heads.head.",
    }

    def __init__(
        self,
        patch: int,
        width: int,
        depth: int,
        heads: int,
        num_classes: int = 1000,
        image_size: int = 224,
        in_channels: int = 3,
        activation: str = "gelu",
        eps: float | None = None,
        num_heads: int | None = None,
    ) -> None:
        self.image_size, self.norm_eps = image_size, eps
        self.class_token = nn.Parameter(td.empty(1, 1, width))
        self.conv_proj = nn.Conv2d(in_channels, width, patch, patch)
        self.encoder = Encoder((image_size // patch) ** 2 + 1, width, depth, num_heads or heads, activation)
        self.heads = nn.Sequential({"head": nn.Linear(width, num_classes)})
        self.norms = [module for module in self.modules() if isinstance(module, nn.LayerNorm)]
        self._set_eps(eps or 1e-6)

    def _set_eps(self, eps: float) -> None:
        for norm in self.norms:  # not those that have replaced them since, which have their own
            norm.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        patches = self.conv_proj(x).flatten(2).transpose(1, 2)
        tokens = td.cat([self.class_token.expand(x.shape[0], -1, -1), patches], dim=1)
        return self.heads(self.encoder(tokens)[:, 0])

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        state = td.read_checkpoint(source, entry=entry)
        state = state.renamed(rename) if rename else state
        packed = {}
        for key in state:
            if query := _QUERY.search(key):
                parts = ("q_proj", "k_proj", "v_proj") if query[0] == "q_proj" else _OLDER_PARTS
                packed[key] = np.concatenate([state[k] for part in parts if (k := _QUERY.sub(part, key)) in state])
        super().load({**state, **packed} if packed else state)
        self.from_transformers = bool(packed)
        self._set_eps(self.norm_eps or (1e-12 if packed else 1e-6))
        return self


vit_b_16 = partial(VisionTransformer, 16, 768, 12, 12)
vit_b_32 = partial(VisionTransformer, 32, 768, 12, 12)
vit_l_16 = partial(VisionTransformer, 16, 1024, 24, 16)
vit_l_32 = partial(VisionTransformer, 32, 1024, 24, 16)


def infer_preprocessing(source: str, model: VisionTransformer) -> Preprocessing | None:
    return Preprocessing(resize=0, **SIGNED) if model.from_transformers else None


def torchvision_options(model: VisionTransformer) -> dict[str, Any]:
    import torch

    return {"image_size": model.image_size, "norm_layer": partial(torch.nn.LayerNorm, eps=model.encoder.ln.eps)}


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    for patches, positions in ("conv_proj", "pos_embedding"), ("patch_embeddings.projection", "position_embeddings"):
        weight, table = stored(state, f"{patches}.weight"), stored(state, positions)
        if weight is not None and table is not None and (weight.ndim, table.ndim) == (4, 3):
            size = math.isqrt(table.shape[1]) * weight.shape[2]
            return {"image_size": size} if size != 224 else {}
    return {}


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    if (weight := stored(state, "patch_embeddings.projection.weight")) is None or weight.ndim != 4:
        return None
    depth = count(state, r"\blayers?\.\d+")
    return {"hidden_size": len(weight), "patch_size": weight.shape[2], "num_hidden_layers": depth}


def options_of(config: Config) -> dict[str, Any]:
    width = config.get("hidden_size", 768)
    config.require(qkv_bias=True, intermediate_size=4 * width)
    usual = {"activation": ("hidden_act", "gelu"), "eps": ("layer_norm_eps", 1e-12)}
    return config.options(**usual, num_heads=("num_attention_heads", width // 64))


spec = partial(
    ModelSpec,
    size_option="image_size",
    infer_options=options_in,
    transformers=Reader("vit", sizes_in, options_of),
    infer_preprocessing=infer_preprocessing,
    torchvision_options=torchvision_options,
)
MODELS = {
    "vit_b_16": spec(vit_b_16, weights="google/vit-base-patch16-224"),
    "vit_b_32": spec(vit_b_32),
    "vit_l_16": spec(vit_l_16, Preprocessing(242)),
    "vit_l_32": spec(vit_l_32),
}
