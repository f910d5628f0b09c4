"""Resizing along one axis, as integer weights. With them, the GPU gives the very pixels of Pillow or of OpenCV."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PILLOW_BITS, OPENCV_BITS = 22, 11  # of a weight's fraction


class Taps(NamedTuple):
    """Pixel i is made of the source pixels `indices[i]`, weighted by `weights[i]`."""

    indices: np.ndarray
    weights: np.ndarray


def _cubic(x: np.ndarray) -> np.ndarray:
    """Keys' kernel, with a = -0.5."""
    x = np.abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


# Each filter's weight at an offset, and how far it reaches.
_FILTERS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "bilinear": (lambda x: 1 - np.abs(x), 1),
    "bicubic": (_cubic, 2),
    "lanczos": (lambda x: np.sinc(x) * np.sinc(x / 3), 3),
    "hamming": (lambda x: np.sinc(x) * (0.54 + 0.46 * np.cos(np.pi * x)), 1),
    "box": (lambda x: (x > -0.5) & (x <= 0.5), 0.5),
}
INTERPOLATIONS = ("linear", *_FILTERS, "nearest")


def taps(length: int, scaled: int, kept: range, interpolation: str) -> Taps:
    """For the `kept` pixels of an axis of `length` that is resized to `scaled`."""
    step = length / scaled
    centres = (np.arange(kept.start, kept.stop) + 0.5) * step
    if interpolation == "linear":
        first, fraction = np.divmod((centres - 0.5).astype(np.float32), 1)
        weights = np.rint(np.stack([1 - fraction, fraction], 1) * 2**OPENCV_BITS)
    elif interpolation == "nearest":
        # Pillow adds up its steps, and the rounding decides where a centre falls on an edge.
        first = np.cumsum([step / 2, *[step] * (kept.stop - 1)])[kept.start :] // 1
        weights = np.full((len(kept), 1), 2**PILLOW_BITS)
    else:
        (kernel, reach), stretch = _FILTERS[interpolation], max(step, 1)
        first = np.floor(centres - reach * stretch + 0.5).clip(0)
        places = first[:, None] + np.arange(min(2 * int(np.ceil(reach * stretch)) + 1, length))
        end = np.minimum(np.floor(centres + reach * stretch + 0.5), length)
        weights = kernel((places - centres[:, None] + 0.5) * (1 / stretch)) * (places < end[:, None])
        weights = weights / weights.sum(1, keepdims=True) * 2**PILLOW_BITS
        weights = np.trunc(weights + np.copysign(0.5, weights))
    indices = (first[:, None] + np.arange(weights.shape[1])).clip(0, length - 1)
    # A tap that counts for nothing names a pixel that is read anyway.
    heaviest = np.take_along_axis(indices, weights.argmax(1, keepdims=True), 1)
    return Taps(np.where(weights != 0, indices, heaviest).astype(np.int32), weights.astype(np.int32))
