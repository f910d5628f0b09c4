"""A LeNet for MNIST."""

from pathlib import Path

from trtdsl import Tensor, nn
from trtdsl import functional as F

from .spec import ModelSpec, Preprocessing


class LeNet(nn.Module):
    """Takes light digits on black, from 0 to 1, as (batch, 1, 28, 28), and returns logits."""

    def __init__(self, num_classes: int = 10) -> None:
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5)
        self.fc1, self.fc2 = nn.Linear(512, 96), nn.Linear(96, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.conv1(x).relu(), 2)
        x = F.max_pool2d(self.conv2(x).relu(), 2)
        return self.fc2(self.fc1(x.flatten(1)).relu())


mnist = LeNet

# A wheel holds the repository's weights/ as zoo/weights/.
_ZOO = Path(__file__).parents[1]
WEIGHTS = str((_ZOO if (_ZOO / "weights").is_dir() else _ZOO.parent) / "weights" / "mnist.safetensors")
MODELS = {"mnist": ModelSpec(mnist, Preprocessing(size=28, mean=(0,), std=(1,)), WEIGHTS, task="digits")}
