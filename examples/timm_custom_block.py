"""A timm model as it is, but for one block, which becomes a CUDA kernel with the same weights."""

import timm

import trtdsl as td


class LayerScale(td.CustomNode):
    elementwise = "y = x * gamma;"

    def __init__(self, gamma):
        self.gamma = td.nn.Parameter(gamma)

    def reference(self, x, gamma):
        return x * gamma


model = timm.create_model("vit_tiny_patch16_224", init_values=0.5).eval()
model.blocks[0].ls1 = LayerScale(model.blocks[0].ls1.gamma).as_torch()
net = td.trace(model, td.Input("image", (2, 3, 224, 224)), precision="fp16")
engine = net.build()
