"""A custom activation: one line of CUDA C++ that serves fp32, fp16 and bf16."""

import numpy as np

import trtdsl as td
from trtdsl import nn


class HardSwish(td.CustomNode):
    elementwise = "y = x * fminf(fmaxf(x + 3, 0), 6) / 6;"

    def reference(self, x):
        return x * (x + 3).clamp(0, 6) / 6


model = nn.Sequential(nn.Conv2d(3, 8, 3), HardSwish(), nn.Conv2d(8, 4, 3)).init_random()
net = td.trace(model, td.Input("image", (td.Dim("batch", min=1, opt=2, max=8), 3, 32, 32)), precision="fp16")
engine = net.build()
print(engine)

image = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
if td.has_gpu():
    print("Largest difference from the reference:", np.abs(engine(image) - net.simulate(image)).max())
else:
    print("No GPU, so the simulator ran the reference. Output shape:", net.simulate(image).shape)
