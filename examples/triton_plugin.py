"""A Triton kernel as a node, with a weight from the state dict."""

import numpy as np
import triton
import triton.language as tl

import trtdsl as td
from trtdsl import nn


@triton.jit
def rms_norm(x, weight, y, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    tl.store(y + at, row * scale * tl.load(weight + columns, inside), inside)


class RMSNorm(td.CustomNode):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(td.ones(width))

    def kernel(self, x, weight, y):  # CUDA tensors, with torch's current stream set to the engine's
        width = x.shape[-1]
        rms_norm[(x.numel() // width,)](x, weight, y, width, self.eps, triton.next_power_of_2(width))

    def reference(self, x, weight):
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * weight


model = nn.Sequential(nn.Linear(16, 48), RMSNorm(48), nn.Linear(48, 4)).init_random()
net = td.trace(model, td.Input("x", (td.Dim("batch", min=1, opt=4, max=64), 16)), precision="fp16")
engine = net.build()

x = np.random.default_rng(0).standard_normal((4, 16), np.float32)
if td.has_gpu():
    print("Largest difference from the reference:", np.abs(engine(x) - net.simulate(x)).max())
else:
    print("No GPU, so the simulator ran the reference. Output shape:", net.simulate(x).shape)
