"""How far one result is from another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.signature import show


class Difference(NamedTuple):
    error: float  # the norm of the difference over that of the reference; for integers, the share that differs
    largest: float
    note: str = ""


def difference(actual: np.ndarray, expected: np.ndarray) -> Difference:
    if actual.shape != expected.shape:
        return Difference(math.inf, math.inf, f"the shape is {show(actual.shape)}, not {show(expected.shape)}")
    if not actual.size:
        return Difference(0.0, 0.0)
    a, b = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    if not (dtypes.is_float(actual.dtype) or dtypes.is_float(expected.dtype)):
        return Difference(float(np.mean(a != b)), float(np.abs(a - b).max()))
    finite = np.isfinite(a) & np.isfinite(b)
    if not finite.all():  # a mask's -inf is fine where both have it
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            who = "the reference" if np.isfinite(a).all() else "it"
            return Difference(math.inf, math.inf, f"{who} holds NaN or infinity")
        a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    # The floor keeps rounding noise round a reference of zeros from counting as a huge error.
    scale = max(float(np.linalg.norm(b)), 1e-12 * math.sqrt(b.size))
    return Difference(float(np.linalg.norm(a - b)) / scale, float(np.abs(a - b).max()))


def worst(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Difference:
    """The largest difference among several tensors, paired in order."""
    return max(map(difference, actual, expected), default=Difference(0.0, 0.0))
