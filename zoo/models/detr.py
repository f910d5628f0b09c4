"""DETR on a ResNet-50. It loads the files of transformers' DetrForObjectDetection."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn

from . import blocks, resnet_variants
from .blocks import Inline, attend
from .records.config import Config, Reader
from .resnet import Bottleneck, ResNet
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, count, stored

WIDTH, HEADS = 256, 8


class Backbone(ResNet):
    def __init__(self, in_channels: int = 3, output_stride: int = 32) -> None:
        super().__init__(Bottleneck, (3, 4, 6, 3), in_channels=in_channels, output_stride=output_stride)
        del self.fc

    forward = ResNet.features


class Attention(nn.Module):
    def __init__(self, heads: int = HEADS) -> None:
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.out_proj(attend(self.q_proj(query), self.k_proj(key), self.v_proj(value), self.heads))


class Layer(nn.Module):
    """An encoder layer. With `cross` it is a decoder layer, which also attends to the encoded image."""

    activation_fn = Inline(nn.ReLU())

    def __init__(self, cross: bool, heads: int = HEADS, activation: str = "relu") -> None:
        if activation != "relu":
            self.add_module("activation_fn", blocks.activation(activation))
        self.self_attn, self.self_attn_layer_norm = Attention(heads), nn.LayerNorm(WIDTH, eps=1e-5)
        if cross:
            self.encoder_attn, self.encoder_attn_layer_norm = Attention(heads), nn.LayerNorm(WIDTH, eps=1e-5)
        self.fc1, self.fc2 = nn.Linear(WIDTH, 2048), nn.Linear(2048, WIDTH)
        self.final_layer_norm = nn.LayerNorm(WIDTH, eps=1e-5)

    def forward(self, x: Tensor, position: Tensor, *keys_and_values: Tensor) -> Tensor:
        placed = x + position
        x = self.self_attn_layer_norm(x + self.self_attn(placed, placed, x))
        if keys_and_values:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + position, *keys_and_values))
        return self.final_layer_norm(x + self.fc2(self.activation_fn(self.fc1(x))))


def sine_positions(height: int, width: int) -> Tensor:
    """(height * width, WIDTH): sines and cosines of each cell's row, then of its column."""
    rates = td.tensor(2 * math.pi / 10000 ** np.linspace(0, 1, WIDTH // 4, endpoint=False, dtype=np.float32))
    cell = td.arange(height * width)
    places = td.stack([(cell // width + 1).float() / height, (cell % width + 1).float() / width], dim=1)
    angles = places[..., None] * rates
    return td.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class DETR(Respelling):
    """For each query: `logits`, whose last class is "no object", and `boxes` as centre and size from 0 to 1.

    `output_stride=16` is the DC5 form. The decoder has the encoder's `depth` and `heads` unless it is given its own.
    """

    spellings = {
        r"\bmodel\.backbone\.(conv_encoder\.)?model\.": "backbone.",
        r"\bmodel\.(encoder|decoder)\.layers\.": r"\1.",
        r"\bmodel\.decoder\.layernorm": "norm",
        r"\bmodel\.(input_projection|query_position_embeddings)": r"\1",
        r"bbox_predictor\.layers\.": "bbox_predictor.",
        r"\.o_proj\.": ".out_proj.",
        r"\.mlp\.(?=fc|activation_fn)": ".",
        r"\bmodel\.(backbone\.)?position_embedding\.": "position_embedding.",
        **resnet_variants.SPELLINGS,
    }

    def __init__(
        self,
        num_classes: int = 91,
        num_queries: int = 100,
        depth: int = 6,
        in_channels: int = 3,
        output_stride: int = 32,
        activation: str = "relu",
        heads: int = HEADS,
        decoder_depth: int | None = None,
        decoder_heads: int | None = None,
    ) -> None:
        self.backbone, self.input_projection = Backbone(in_channels, output_stride), nn.Conv2d(2048, WIDTH, 1)
        self.encoder = nn.ModuleList(Layer(False, heads, activation) for _ in range(depth))
        self.query_position_embeddings = nn.Embedding(num_queries, WIDTH)
        self.decoder = nn.ModuleList(
            Layer(True, decoder_heads or heads, activation) for _ in range(decoder_depth or depth)
        )
        self.norm = nn.LayerNorm(WIDTH, eps=1e-5)
        self.class_labels_classifier = nn.Linear(WIDTH, num_classes + 1)
        self.bbox_predictor = nn.ModuleList(nn.Linear(WIDTH, outputs) for outputs in (WIDTH, WIDTH, 4))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return self.detect(self.backbone(x))

    def detect(self, features: Tensor) -> dict[str, Tensor]:
        image = self.input_projection(features).flatten(2).transpose(1, 2)
        position = sine_positions(*features.shape[2:]).type_as(image)
        for layer in self.encoder:
            image = layer(image, position)
        queries, keys = self.query_position_embeddings.weight, image + position
        y = image.new_zeros(image.shape[0], *queries.shape)
        for layer in self.decoder:
            y = layer(y, queries, keys, image)
        y = self.norm(y)
        first, second, third = self.bbox_predictor
        boxes = third(second(first(y).relu()).relu()).float().sigmoid()
        return {"logits": self.class_labels_classifier(y), "boxes": boxes}


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    bias, queries = stored(state, "class_labels_classifier.bias"), stored(state, "query_position_embeddings.weight")
    if bias is None or queries is None:
        return {}
    depth, decoder_depth = (count(state, rf"\b{part}\.(layers\.)?\d+") for part in ("encoder", "decoder"))
    found = {"num_classes": bias.size - 1, "num_queries": queries.size // WIDTH}
    return (
        found
        | ({"depth": depth} if depth != 6 else {})
        | ({"decoder_depth": decoder_depth} if decoder_depth != depth else {})
    )


def sizes_in(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    queries = stored(state, "model.query_position_embeddings.weight")
    return None if queries is None or queries.ndim != 2 else dict(zip(("num_queries", "d_model"), queries.shape))


def options_of(config: Config) -> dict[str, Any]:
    config.require(position_embedding_type="sine", d_model=WIDTH, encoder_ffn_dim=2048, decoder_ffn_dim=2048)
    found = config.options(activation=("activation_function", "relu"), heads=("encoder_attention_heads", HEADS))
    decoder = config.options(heads=("decoder_attention_heads", HEADS)).get("heads", HEADS)
    if decoder != found.get("heads", HEADS):
        found["decoder_heads"] = decoder
    # As in transformers, `dilation` counts only where the backbone has no config of its own.
    if (backbone := config.within("backbone_config")).fields:
        backbone.require(
            backbone="resnet50", hidden_act="relu", downsample_in_bottleneck=False, downsample_in_first_stage=False
        )
        return found | backbone.options(output_stride=("output_stride", 32))
    config.require(backbone="resnet50")
    arguments = config.within("backbone_kwargs")
    for field in arguments.fields.keys() - {"output_stride", "out_indices", "in_chans", "num_channels"}:
        arguments.refuse(field, "lacks it")
    stride = arguments.get("output_stride", 16 if config.get("dilation") else 32)
    return found | ({"output_stride": stride} if stride != 32 else {})


detr_resnet50 = DETR

MODELS = {
    "detr_resnet50": ModelSpec(
        detr_resnet50,
        Preprocessing(size="64:800:1333"),
        weights="facebook/detr-resnet-50",
        task="query_detection",
        infer_options=options_in,
        transformers=Reader("detr", sizes_in, options_of),
    )
}
