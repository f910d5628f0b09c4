"""A LeNet for MNIST."""

from pathlib import Path

from trtdsl import Tensor, nn

from .blocks import Inline
from .spec import ModelSpec, Preprocessing


class LeNet(nn.Module):
    """Takes light digits on black, from 0 to 1, as (batch, 1, 28, 28), and returns logits."""

    relu, pool = Inline(nn.ReLU()), Inline(nn.MaxPool2d(2))

    def __init__(self, num_classes: int = 10) -> None:
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5)
        self.fc1, self.fc2 = nn.Linear(512, 96), nn.Linear(96, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        return self.fc2(self.relu(self.fc1(x.flatten(1))))


mnist = LeNet

# A wheel holds the repository's weights/ as zoo/weights/.
_ZOO = Path(__file__).parents[1]
WEIGHTS = str((_ZOO if (_ZOO / "weights").is_dir() else _ZOO.parent) / "weights" / "mnist.safetensors")
MODELS = {
    "mnist": ModelSpec(mnist, Preprocessing(size=28, mean=(0,), std=(1,)), WEIGHTS, task="digits", hand_written=True)
}
