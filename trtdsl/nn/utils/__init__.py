"""`torch.nn.utils`: weights that a layer computes from other tensors, with torch's state-dict keys."""

from typing import TYPE_CHECKING

from ...errors import missing_from
from . import parametrizations, parametrize
from .suffixed import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "parametrizations", "parametrize", "remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm",
]  # fmt: skip

if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
