"""Blocks that attend to positions or to channels."""

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .block import Block


class Attention(Block):
    """Each head has its queries, keys and values in a row. A depthwise convolution of the values adds position."""

    qkv: nn.Module
    proj: nn.Module
    pe: nn.Module
    num_heads: int
    key_dim: int
    head_dim: int
    scale: float

    def forward(self, x: Tensor) -> Tensor:
        widths = [self.key_dim, self.key_dim, self.head_dim]
        q, k, v = self.qkv(x).flatten(2).unflatten(1, (self.num_heads, sum(widths))).split(widths, dim=2)
        mixed = F.scaled_dot_product_attention(q.mT, k.mT, v.mT, scale=self.scale).mT
        return self.proj(mixed.reshape(x.shape) + self.pe(v.reshape(x.shape)))


class AAttn(Block):
    """Attention within each of `area` runs of positions. YOLOv12's own repository has `qk` and `v` for `qkv`."""

    qkv: nn.Module | None = None
    qk: nn.Module | None = None
    v: nn.Module | None = None
    proj: nn.Module
    pe: nn.Module
    num_heads: int
    head_dim: int
    area: int

    def fault(self) -> str | None:
        fits = set(self._modules) - {"proj", "pe"} in ({"qkv"}, {"qk", "v"})
        return None if fits else "has neither qkv alone, nor qk and v"

    def forward(self, x: Tensor) -> Tensor:
        heads, width, parts = self.num_heads, self.head_dim, self._modules
        if "qkv" in parts:
            qkv = parts["qkv"](x).flatten(2).unflatten(1, (heads, 3 * width)).chunk(3, dim=2)
        else:
            apart = *parts["qk"](x).chunk(2, dim=1), parts["v"](x)
            qkv = tuple(each.flatten(2).unflatten(1, (heads, width)) for each in apart)
        batch, _, rows, columns = x.shape
        # Each area counts as a head, so that attention has its usual four axes.
        areas = batch, heads * self.area, rows * columns // self.area, width
        q, k, v = (each.mT.reshape(areas) for each in qkv)
        mixed = F.scaled_dot_product_attention(q, k, v).reshape(batch, heads, rows * columns, width).mT
        image = batch, heads * width, rows, columns
        return self.proj(mixed.reshape(image) + self.pe(qkv[2].reshape(image)))


class PSABlock(Block):
    attn: nn.Module
    ffn: nn.Module
    add: bool

    def forward(self, x: Tensor) -> Tensor:
        for step in self.attn, self.ffn:
            x = x + step(x) if self.add else step(x)
        return x


class ABlock(Block):
    attn: nn.Module
    mlp: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        for step in self.attn, self.mlp:
            x = x + step(x)
        return x


class PSA(Block):
    cv1: nn.Module
    cv2: nn.Module
    attn: nn.Module
    ffn: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.cv1(x).chunk(2, dim=1)
        for step in self.attn, self.ffn:
            attended = attended + step(attended)
        return self.cv2(td.cat([bypass, attended], dim=1))


class C2PSA(Block):
    cv1: nn.Module
    cv2: nn.Module
    m: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.cv1(x).chunk(2, dim=1)
        return self.cv2(td.cat([bypass, self.m(attended)], dim=1))


class TransformerLayer(Block):
    """With no norms, and no activation between its last two layers."""

    q: nn.Module
    k: nn.Module
    v: nn.Module
    ma: nn.Module
    fc1: nn.Module
    fc2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.ma(self.q(x), self.k(x), self.v(x), need_weights=False)[0]
        return x + self.fc2(self.fc1(x))


class TransformerBlock(Block):
    conv: nn.Module | None = None
    linear: nn.Module
    tr: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.conv is None else self.conv(x)
        tokens = x.flatten(2).movedim(2, 0)
        return self.tr(tokens + self.linear(tokens)).movedim(0, 2).reshape(x.shape)


class ChannelAttention(Block):
    pool: nn.Module
    fc: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        gate = self.act(self.fc(self.pool(x)))
        return x * gate


class SpatialAttention(Block):
    cv1: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        summary = td.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)
        return x * self.act(self.cv1(summary))


class CBAM(Block):
    channel_attention: nn.Module
    spatial_attention: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.spatial_attention(self.channel_attention(x))
