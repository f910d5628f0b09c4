"""A BERT sentence encoder. It loads the files of transformers' BertModel, as sentence-transformers publishes them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from . import blocks
from .blocks import Inline, attend
from .records.config import Config, Reader
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, count, stored

# Ours, by sentence-transformers' flags.
POOLINGS = {
    "mean_tokens": "mean",
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}
_EMBEDDINGS = "LayerNorm.bias", "word_embeddings.weight", "position_embeddings.weight"
_MINILM = {"vocab_size": 30522, "positions": 512, "depth": 6}


class Embeddings(nn.Module):
    def __init__(self, vocab_size: int, positions: int, width: int) -> None:
        self.word_embeddings = nn.Embedding(vocab_size, width)
        self.position_embeddings = nn.Embedding(positions, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.LayerNorm = nn.LayerNorm(width, eps=1e-12)

    def forward(self, ids: Tensor) -> Tensor:
        positions = self.position_embeddings.weight + self.token_type_embeddings.weight[0]  # a single sentence's type
        return self.LayerNorm(self.word_embeddings(ids) + positions[: ids.shape[1]])


class AddNorm(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, width), nn.LayerNorm(width, eps=1e-12)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + skip)


class Layer(nn.Module):
    activation = Inline(nn.GELU())

    def __init__(self, width: int, heads: int, activation: str = "gelu") -> None:
        if activation != "gelu":
            self.add_module("activation", blocks.activation(activation))
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.heads, self.attended = heads, AddNorm(width, width)
        self.intermediate, self.output = nn.Linear(width, 4 * width), AddNorm(4 * width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attended(attend(self.query(x), self.key(x), self.value(x), self.heads, mask), x)
        return self.output(self.activation(self.intermediate(x)), x)


class SentenceEncoder(Respelling):
    """From token ids and a mask, both (batch, length), to the unmasked tokens' pooled states, of length 1.

    `pooling` is "mean", "cls", "max" or "mean_sqrt_len_tokens". Without `normalize`, the result keeps its length.
    """

    spellings = {
        r"\bpooler\.|\.position_ids$": None,
        r"\bencoder\.layer\.": "layers.",
        r"attention\.self\.": "",
        r"attention\.output": "attended",
        r"intermediate\.dense": "intermediate",
        r"intermediate\.intermediate_act_fn": "activation",
    }

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        vocab_size: int = 30522,
        positions: int = 512,
        activation: str = "gelu",
        eps: float = 1e-12,
        pooling: str = "mean",
        normalize: bool = True,
    ) -> None:
        if pooling not in POOLINGS.values():
            raise td.ArgumentError(f"pooling must be one of {', '.join(POOLINGS.values())}, but got {pooling!r}")
        self.pooling, self.normalize = pooling, normalize
        self.embeddings = Embeddings(vocab_size, positions, width)
        self.layers = nn.ModuleList(Layer(width, heads, activation) for _ in range(depth))
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = eps

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x, mask = self.embeddings(input_ids), attention_mask != 0
        for layer in self.layers:
            x = layer(x, mask[:, None, None])
        pooled = self.pool(x.float(), mask[..., None])
        return F.normalize(pooled, dim=1) if self.normalize else pooled

    def pool(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.pooling == "cls":
            return x[:, 0]
        if self.pooling == "max":
            return x.masked_fill(~mask, -1e9).amax(1)
        total = (x * mask).sum(1)
        if self.normalize:  # the divisor would cancel
            return total
        tokens = mask.float().sum(1).clamp(min=1)
        return total / (tokens if self.pooling == "mean" else tokens.sqrt())


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Not the width, since only a config tells the heads of another."""
    bias, words, places = (stored(state, f"embeddings.{key}") for key in _EMBEDDINGS)
    if bias is None or words is None or places is None:
        return {}
    found = {"vocab_size": words.size // bias.size, "positions": places.size // bias.size}
    found["depth"] = count(state, r"\blayers?\.\d+")
    return {option: size for option, size in found.items() if size != _MINILM[option]}


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    words, depth = stored(state, "word_embeddings.weight"), count(state, r"encoder\.layer\.\d+")
    if words is None or words.ndim != 2 or not depth:
        return None
    return {"vocab_size": len(words), "hidden_size": words.shape[1], "num_hidden_layers": depth}


def options_of(config: Config) -> dict[str, Any]:
    found = config.options(
        width=("hidden_size", 384),
        heads=("num_attention_heads", 12),
        activation=("hidden_act", "gelu"),
        eps=("layer_norm_eps", 1e-12),
    )
    config.require(position_embedding_type="absolute", is_decoder=False, intermediate_size=4 * found.get("width", 384))
    return found | (steps_of(steps) if (steps := config.beside("modules.json")) else {})


def steps_of(steps: Config) -> dict[str, Any]:
    """What sentence-transformers does with the tokens' states."""
    listed = [steps.within(index) for index in steps.fields]
    kinds = [str(step.get("type")).rpartition(".")[2] for step in listed]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise td.CheckpointError(
            f"{steps.where} lists {', '.join(kinds)}, but the zoo's model has Transformer, Pooling "
            "and perhaps Normalize"
        )
    file = f"{listed[1].get('path')}/config.json"
    if not (settings := steps.beside(file)):
        raise td.CheckpointError(f"{steps.where} names {file}, which is missing; put it with the weights")
    flags = [
        field.removeprefix("pooling_mode_") for field, on in settings.fields.items() if on is True and "mode" in field
    ]
    named = settings.get("pooling_mode") or [POOLINGS.get(flag, flag) for flag in flags]
    modes = [named] if isinstance(named, str) else named
    if len(modes) != 1 or modes[0] not in POOLINGS.values():
        raise td.CheckpointError(
            f"{settings.where} pools by {modes}, but the zoo's model pools by one of {', '.join(POOLINGS.values())}"
        )
    return ({} if modes == ["mean"] else {"pooling": modes[0]}) | ({} if "Normalize" in kinds else {"normalize": False})


all_minilm_l6_v2 = partial(SentenceEncoder, width=384, depth=6, heads=12)

MODELS = {
    "all_minilm_l6_v2": ModelSpec(
        all_minilm_l6_v2,
        Preprocessing(size="2:32:256"),
        weights="sentence-transformers/all-MiniLM-L6-v2",
        task="sentences",
        infer_options=options_in,
        transformers=Reader("bert", sizes_in, options_of),
    )
}
