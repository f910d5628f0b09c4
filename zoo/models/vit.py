"""The Vision Transformer, with torchvision's keys. It also loads the files of transformers' ViT classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import Self

import trtdsl as td
from trtdsl import Tensor, nn

from .blocks import mlp
from .spec import SIGNED, ModelSpec, Preprocessing
from .spelling import Respelling


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.ln_1 = nn.LayerNorm(width, eps=1e-6)
        self.self_attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.ln_2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.ln_1(x)
        x = x + self.self_attention(y, y, y, need_weights=False)[0]  # by F.scaled_dot_product_attention
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    def __init__(self, length: int, width: int, depth: int, heads: int) -> None:
        self.pos_embedding = nn.Parameter(td.empty(1, length, width))
        self.layers = nn.ModuleDict({f"encoder_layer_{index}": Block(width, heads) for index in range(depth)})
        self.ln = nn.LayerNorm(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pos_embedding
        for block in self.layers.values():
            x = block(x)
        return self.ln(x)


class VisionTransformer(Respelling):
    """A classifier that attends over the patches of a square picture, `image_size` pixels a side."""

    from_transformers = False  # such weights were trained with another eps, and on pixels from -1 to 1
    spellings = {
        r"mlp\.linear_1|intermediate\.dense": "mlp.0",
        r"attention\.output\.dense": "self_attention.out_proj",
        r"mlp\.linear_2|output\.dense": "mlp.3",
        r"attention\.attention\.query\.": "self_attention.in_proj_",
        r"attention\.attention\.(key|value)": None,
        r"layernorm_before": "ln_1",
        r"layernorm_after": "ln_2",
        r"vit\.encoder\.layer\.": "encoder.layers.encoder_layer_",
        r"vit\.embeddings\.cls_token": "class_token",
        r"vit\.embeddings\.position_embeddings": "encoder.pos_embedding",
        r"vit\.embeddings\.patch_embeddings\.projection": "conv_proj",
        r"vit\.layernorm": "encoder.ln",
        r"classifier\.": "heads.head.",
    }

    def __init__(
        self, patch: int, width: int, depth: int, heads: int, num_classes: int = 1000, image_size: int = 224
    ) -> None:
        self.class_token = nn.Parameter(td.empty(1, 1, width))
        self.conv_proj = nn.Conv2d(3, width, patch, patch)
        self.encoder = Encoder((image_size // patch) ** 2 + 1, width, depth, heads)
        self.heads = nn.ModuleDict({"head": nn.Linear(width, num_classes)})

    def forward(self, x: Tensor) -> Tensor:
        patches = self.conv_proj(x).flatten(2).transpose(1, 2)
        tokens = td.cat([self.class_token.expand(x.shape[0], -1, -1), patches], dim=1)
        return self.heads["head"](self.encoder(tokens)[:, 0])

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        state = td.read_checkpoint(source, entry=entry)
        groups = {
            key: [key.replace(".query.", part) for part in (".query.", ".key.", ".value.")]
            for key in state
            if ".attention.attention.query." in key
        }
        packed = {key: np.concatenate([state[k] for k in group if k in state]) for key, group in groups.items()}
        super().load({**state, **packed} if packed else state, rename=rename)
        self.from_transformers = bool(packed)
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = 1e-12 if packed else 1e-6
        return self


vit_b_16 = partial(VisionTransformer, 16, 768, 12, 12)
vit_b_32 = partial(VisionTransformer, 32, 768, 12, 12)
vit_l_16 = partial(VisionTransformer, 16, 1024, 24, 16)
vit_l_32 = partial(VisionTransformer, 32, 1024, 24, 16)


def infer_preprocessing(source: str, model: VisionTransformer) -> Preprocessing | None:
    return Preprocessing(resize=0, **SIGNED) if model.from_transformers else None


def torchvision_options(model: VisionTransformer) -> dict[str, Any]:
    import torch

    return {"norm_layer": partial(torch.nn.LayerNorm, eps=1e-12)} if model.from_transformers else {}


spec = partial(
    ModelSpec,
    size_option="image_size",
    infer_preprocessing=infer_preprocessing,
    torchvision_options=torchvision_options,
)
MODELS = {
    "vit_b_16": spec(vit_b_16, weights="google/vit-base-patch16-224"),
    "vit_b_32": spec(vit_b_32),
    "vit_l_16": spec(vit_l_16, Preprocessing(242)),
    "vit_l_32": spec(vit_l_32),
}
