"""`torch.nn.init`'s functions. They do nothing, since a strict load replaces every value."""

import math
from typing import Any

import numpy as np

__all__ = [
    "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_", "orthogonal_",
    "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def _unchanged(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return tensor


constant_ = dirac_ = eye_ = kaiming_normal_ = kaiming_uniform_ = normal_ = ones_ = orthogonal_ = _unchanged
sparse_ = trunc_normal_ = uniform_ = xavier_normal_ = xavier_uniform_ = zeros_ = _unchanged


def random_values(name: str, initial: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Values for `Module.init_random`, scaled so that activations neither vanish nor overflow in a deep model."""
    if initial.dtype.kind in "biu":
        return initial
    noise = np.asarray(generator.standard_normal(initial.shape, np.float32))
    if name.endswith("running_var"):
        return np.asarray(np.exp(0.1 * noise))
    return (
        noise / math.sqrt(initial[0].size) if initial.ndim > 1 and initial.size else np.asarray(initial + 0.1 * noise)
    )
