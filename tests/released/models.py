"""The models behind the stored files. They must stay as they are."""

import numpy as np

import trtdsl as td
from tests.support import noise
from trtdsl import functional as F
from trtdsl import nn

SPEC = td.Input("image", (td.Dim("batch", 1, 2, 4), 3, 16, 16))


def filled(model, seed=0):
    """Weights that don't depend on `init_random`."""
    state = {}
    for index, (name, tensor) in enumerate(model.state_dict().items()):
        values = noise(*tensor.shape, seed=100 * seed + index)
        state[name] = values / np.sqrt(values[0].size) if tensor.ndim > 1 else np.asarray(np.exp(values / 4))
    return model.load(state)


class Twice(nn.Module):
    """Calls one layer twice, and has sums of every kind that a calibration names or passes over."""

    def __init__(self):
        self.stem, self.shared, self.bn = nn.Conv2d(3, 16, 3, 1, 1), nn.Conv2d(16, 16, 3, 1, 1), nn.BatchNorm2d(16)
        self.up, self.line = nn.ConvTranspose2d(16, 16, 3, 1, 1), nn.Conv1d(16, 16, 3, 1, 1)
        self.unused, self.head = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (self.bn(self.shared(x)) + x).relu()
        x = x.sin() + x.cos()
        x = x + self.shared(x * 3)
        y = F.conv2d(x, self.shared.weight)
        x = (self.bn(y) + F.conv2d(x * 5, self.shared.weight)) * (y + F.conv2d(x * 7, self.shared.weight)).sigmoid()
        x = (self.up(x) + x).flatten(2)
        x = (self.line(x) + x).mean(2)
        self.unused(x)
        return self.head(self.head(x).tanh()) + x


class Small(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.a, self.b = nn.Conv2d(8, 16, 1), nn.Sequential(nn.Conv2d(8, 16, 1), nn.BatchNorm2d(16))
        self.head = nn.Sequential(nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 5))

    def forward(self, x):
        x = self.stem(x)
        logits = self.head((self.a(x) + self.b(x)).relu().mean((2, 3)))
        return {"logits": logits, "extremes": (logits.amax(1), logits > 0)}


class Shift(td.CustomNode):
    by: float
    elementwise = "y = x + by;"

    def reference(self, x):
        return x + self.by


def around_a_node(x):
    early = x.sin()
    return Shift(2.0)(early) * early


def batches():
    return [noise(4, 3, 16, 16, seed=seed) for seed in (1, 2)]
