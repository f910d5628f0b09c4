"""`torch.nn.init`'s functions. They do nothing, since a strict load replaces every value."""

import math
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import missing_from

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

T = TypeVar("T")


def _unchanged(tensor: T, *args: Any, **kwargs: Any) -> T:
    """Returns `tensor` as it is. Unlike torch, it fills in nothing, since loading replaces every parameter."""
    return tensor


constant_ = dirac_ = eye_ = kaiming_normal_ = kaiming_uniform_ = normal_ = ones_ = orthogonal_ = _unchanged
sparse_ = trunc_normal_ = uniform_ = xavier_normal_ = xavier_uniform_ = zeros_ = _unchanged


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which initial weights make up for a nonlinearity. Unlike torch, an unknown one gives 1."""
    leaky = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": leaky, "selu": 0.75}.get(nonlinearity, 1.0)


def _calculate_fan_in_and_fan_out(tensor: Any) -> tuple[int, int]:
    """Private in torch, but every `reset_parameters` that was copied from there calls it."""
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
