"""One small residual network, written once for both torch and trtdsl."""

import torch

import trtdsl as td
from tests.support import noise

IMAGE = td.Input("image", (td.Dim("batch", 1, 2, 4), 3, 16, 16))
X = noise(2, 3, 16, 16)


def define(nn, eps=1e-5, padding=1, padding_mode="zeros", skip=True, scale=1.0):
    class Block(nn.Module):
        def __init__(self, eps=1e-5, skip=True):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8, eps=eps)
            self.conv2, self.bn2 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
            self.relu, self.skip = nn.ReLU(inplace=True), skip

        def forward(self, x):
            y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            if self.skip:
                y += x
            return self.relu(y)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.norm = nn.Conv2d(3, 8, 3, padding=padding, padding_mode=padding_mode), nn.BatchNorm2d(8)
            self.blocks = nn.Sequential(Block(), Block(eps, skip))
            self.head = nn.Linear(8, 5)

        def forward(self, x):
            return self.head(self.blocks(self.norm(self.stem(x))).mean(dim=(2, 3))) * scale

    return Net()


def reference():
    torch.manual_seed(0)
    model = define(torch.nn)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.02, 1)
    return model.eval()


def port(state=None, **bugs):
    return define(td.nn, **bugs).load(state or reference().state_dict())
