"""Resizing along one axis, as integer weights. With them, the GPU gives the very pixels of Pillow or of OpenCV."""

from typing import NamedTuple

import numpy as np

PILLOW_BITS, OPENCV_BITS = 22, 11  # of a weight's fraction


class Taps(NamedTuple):
    """Pixel i is made of the source pixels `indices[i]`, weighted by `weights[i]`."""

    indices: np.ndarray
    weights: np.ndarray


def _triangle(x: np.ndarray) -> np.ndarray:
    return np.maximum(1 - x, 0)


def _cubic(x: np.ndarray) -> np.ndarray:
    """Keys' kernel, with a = -0.5."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


_FILTERS = {"bilinear": (_triangle, 1), "bicubic": (_cubic, 2)}  # and how far each reaches
INTERPOLATIONS = ("linear", *_FILTERS)


def taps(length: int, scaled: int, kept: range, interpolation: str) -> Taps:
    """For the `kept` pixels of an axis of `length` that is resized to `scaled`."""
    step = length / scaled
    centres = (np.arange(kept.start, kept.stop) + 0.5) * step
    if interpolation == "linear":
        first, fraction = np.divmod((centres - 0.5).astype(np.float32), 1)
        weights = np.rint(np.stack([1 - fraction, fraction], 1) * 2**OPENCV_BITS)
    else:
        (kernel, reach), stretch = _FILTERS[interpolation], max(step, 1)
        first = np.floor(centres - reach * stretch + 0.5).clip(0)
        places = first[:, None] + np.arange(min(2 * int(np.ceil(reach * stretch)) + 1, length))
        weights = kernel(np.abs(places + 0.5 - centres[:, None]) / stretch) * (places < length)
        weights = weights / weights.sum(1, keepdims=True) * 2**PILLOW_BITS
        weights = np.trunc(weights + np.copysign(0.5, weights))
    indices = (first[:, None] + np.arange(weights.shape[1])).clip(0, length - 1)
    # A tap that counts for nothing names a pixel that is read anyway.
    heaviest = np.take_along_axis(indices, weights.argmax(1, keepdims=True), 1)
    return Taps(np.where(weights != 0, indices, heaviest).astype(np.int32), weights.astype(np.int32))
