"""A LeNet for MNIST. `python -m zoo.mnist` is `python -m zoo mnist`."""

from trtdsl import Tensor, nn
from trtdsl import functional as F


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

if __name__ == "__main__":
    from .command import main

    raise SystemExit(main(name="mnist"))
