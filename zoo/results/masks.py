"""A mask as run lengths or as a polygon, without ever filling a whole image."""

from typing import Any

import numpy as np

from .result import MaskCrop


def run_lengths(crop: MaskCrop, size: tuple[int, int]) -> dict[str, Any]:
    """COCO's uncompressed RLE in an image of (width, height): runs down the columns, starting with one of zeros."""
    (left, top, pixels), (width, height) = crop, size
    columns, rows = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    edges, repeats = np.unique((columns + left) * height + rows + top, return_counts=True)
    edges = edges[
        (repeats == 1) & (edges < width * height)
    ]  # a run goes on from a column's foot to the next one's head
    return {"size": [height, width], "counts": np.diff(edges, prepend=0, append=width * height).tolist()}


def compressed(crop: MaskCrop, size: tuple[int, int]) -> dict[str, Any]:
    """COCO's compressed RLE, with its counts as text. It needs pycocotools."""
    from pycocotools import mask

    encoded = mask.frPyObjects(run_lengths(crop, size), size[1], size[0])
    return {"size": [size[1], size[0]], "counts": encoded["counts"].decode()}


def polygon(crop: MaskCrop) -> np.ndarray:
    """One outline (points, 2), in which cuts of no width join the mask's parts and holes. It needs contourpy."""
    import contourpy

    if not crop.pixels.any():
        return np.zeros((0, 2))
    lines: Any = contourpy.contour_generator(z=np.pad(crop.pixels, 1), line_type="Separate").lines(0.5)
    outline, *others = sorted((_corners(line[:-1]) for line in lines), key=len, reverse=True)
    for ring in others:
        ring = np.roll(ring, -_nearest(ring, outline[_nearest(outline, ring[0])]), 0)
        at = _nearest(outline, ring[0])
        outline = np.concatenate([outline[: at + 1], ring, ring[:1], outline[at:]])
    return outline + (crop.left - 0.5, crop.top - 0.5)  # less the padding, and from a pixel's corner to its centre


def _corners(ring: np.ndarray) -> np.ndarray:
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    return ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def _nearest(points: np.ndarray, point: np.ndarray) -> int:
    return int(np.square(points - point).sum(1).argmin())
