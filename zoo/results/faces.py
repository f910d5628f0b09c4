"""Cutting faces out as ArcFace expects them."""

import numpy as np
from PIL import Image

import trtdsl as td

from .result import Result

SIDE = 112
# Where ArcFace's training faces have the eyes, the nose and the mouth's corners, as x + iy.
TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)


def aligned(result: Result) -> np.ndarray:
    """Each face, turned, scaled and moved so that its five keypoints best fit ArcFace's template.

    Returns uint8 RGB (n, 112, 112, 3), black where the image ends.
    """
    points = result.keypoints
    if points is None or points.shape[1] != 5:
        has = "none" if points is None else points.shape[1]
        raise td.ArgumentError(
            f"aligning a face takes five keypoints, and the result for {result.source!r} has {has}; "
            "find the faces with retinaface_resnet50 or retinaface_mobilenet"
        )
    if result.image is None:
        raise td.ArgumentError(f"the result for {result.source!r} has no image to cut faces from")
    image, faces = Image.fromarray(result.image).convert("RGB"), np.empty((len(points), SIDE, SIDE, 3), np.uint8)
    # Between complex numbers a similarity is a line, z -> turn * z + shift. Pillow's pixels have their centres at 0.5.
    half = 0.5 + 0.5j
    for face, landmarks in zip(faces, points[..., :2] @ np.array([1, 1j])):
        turn, shift = np.polyfit(TEMPLATE + half, landmarks + half, 1)
        matrix = turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag
        face[:] = np.asarray(image.transform((SIDE, SIDE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))
    return faces
