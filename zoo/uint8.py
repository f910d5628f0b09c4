"""Moving an image's normalisation into the engine."""

import copy
from collections.abc import Sequence
from typing import Any

import trtdsl as td
from trtdsl import Tensor, nn


def with_uint8_input(model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> nn.Module:
    """The model, taking uint8 (batch, height, width, channels). `mean` and `std` are for pixels from 0 to 1."""
    scale = td.tensor([1 / (255 * s) for s in std])
    shift = td.tensor([-m / s for m, s in zip(mean, std, strict=True)])

    def forward(image: Tensor) -> Any:
        return model.forward((image.float() * scale + shift).permute(0, 3, 1, 2))

    twin = copy.copy(model)  # unlike a wrapper, it keeps every module's path and key
    twin.forward = forward  # type: ignore[method-assign, assignment]
    return twin
