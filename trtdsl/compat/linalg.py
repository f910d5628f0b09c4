"""The norms of `torch.linalg`."""

from typing import TYPE_CHECKING

from ..errors import missing_from
from ..ops import public, reductions

__all__ = ["norm", "vector_norm"]

norm = public.checked(reductions.linalg_norm, "linalg.norm")
vector_norm = public.checked(reductions.vector_norm, "linalg.vector_norm")

if not TYPE_CHECKING:
    __getattr__ = missing_from("trtdsl.linalg")
