"""Cutting a result's objects out of its image."""

import numpy as np
from PIL import Image

import trtdsl as td

from .result import Result


def crops(result: Result) -> list[np.ndarray]:
    """uint8 RGB arrays in the order of the rows, each at least a pixel a side."""
    if result.image is None or result.boxes is None:
        raise td.ArgumentError(f"the result for {result.source!r} has no boxes to crop, as its task is {result.task}")
    if (corners := result.corners) is not None:
        picture = Image.fromarray(result.image)
        return [_upright(picture, each) for each in corners]
    starts = np.floor(result.boxes[:, :2]).clip(0, np.subtract(result.size, 1)).astype(int)
    ends = np.maximum(np.ceil(result.boxes[:, 2:]).astype(int), starts + 1)
    return [result.image[top:bottom, left:right].copy() for (left, top), (right, bottom) in zip(starts, ends)]


def _upright(picture: Image.Image, corners: np.ndarray) -> np.ndarray:
    """What lies outside the image is black."""
    width, height = (max(1, round(float(np.linalg.norm(corners[end] - corners[0])))) for end in (1, 3))
    quad = corners[[0, 3, 2, 1]].ravel().tolist()
    return np.asarray(picture.transform((width, height), Image.Transform.QUAD, quad, Image.Resampling.BILINEAR))
