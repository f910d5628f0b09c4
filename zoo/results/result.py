"""What a model found in one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image


class MaskCrop(NamedTuple):
    """The part of an object's mask that lies in its box: bool (height, width), and where that begins."""

    left: int
    top: int
    pixels: np.ndarray


@dataclass(eq=False, repr=False)
class Result:
    """What a model found in one image, frame or sentence. Coordinates are the image's own pixels.

    Rows are objects, or a classifier's classes, best first. A field that the task doesn't give is None.
    """

    task: str  # classify, detect, segment, pose, obb, semantic, embed, read or upscale
    source: str  # the file's path, the sentence, or a name for an array
    image: np.ndarray | None = None  # uint8 RGB (height, width, 3)
    frame: int | None = None  # its number in a video, from 0
    time: float | None = None  # and its time there, in seconds
    names: Sequence[str] = ()  # of all the model's classes
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    boxes: np.ndarray | None = None  # (n, 4): x1, y1, x2, y2. For oriented boxes, those around them
    oriented_boxes: np.ndarray | None = None  # (n, 5): centre x and y, width, height, and radians clockwise
    keypoints: np.ndarray | None = None  # (n, points, 2 or 3): x, y and, if the model gives one, a score
    mask_crops: Sequence[MaskCrop] | None = None  # `masks`, in little memory
    class_map: np.ndarray | None = None  # (height, width): each pixel's class
    embedding: np.ndarray | None = None
    text: str | None = None  # what was read. `scores` holds its confidence
    upscaled: np.ndarray | None = None  # uint8 RGB (height, width, 3)

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return (0, 0) if self.image is None else (self.image.shape[1], self.image.shape[0])

    @property
    def labels(self) -> list[str]:
        """The name of each row's class."""
        return [self.names[label] for label in self.classes]

    @cached_property
    def masks(self) -> np.ndarray | None:
        """Each object's mask over the whole image: bool (n, height, width)."""
        if self.mask_crops is None:
            return None
        masks = np.zeros((len(self.mask_crops), *self.size[::-1]), bool)
        for mask, (left, top, pixels) in zip(masks, self.mask_crops):
            mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return masks

    @property
    def corners(self) -> np.ndarray | None:
        """The corners of each oriented box, clockwise from its own top left: (n, 4, 2)."""
        if self.oriented_boxes is None:
            return None
        x, y, width, height, angle = self.oriented_boxes.T[..., None]
        along, across = width / 2 * np.array([-1, 1, 1, -1]), height / 2 * np.array([-1, -1, 1, 1])
        cos, sin = np.cos(angle), np.sin(angle)
        return np.stack([x + along * cos - across * sin, y + along * sin + across * cos], -1)

    def crops(self) -> list[np.ndarray]:
        """Each object's part of the image, for another predictor. That of an oriented box is turned upright."""
        from .crops import crops

        return crops(self)

    def aligned_faces(self) -> np.ndarray:
        """Each face as ArcFace expects it, placed by its five keypoints: uint8 RGB (n, 112, 112, 3)."""
        from .faces import aligned

        return aligned(self)

    def draw(self) -> Image.Image:
        """The image, with what was found drawn on it; or the upscaled image."""
        from .drawing import annotated

        return annotated(self)

    def as_dict(self) -> dict[str, Any]:
        """As `--format json` writes it."""
        from .records import as_dict

        return as_dict(self)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        from .text import lines

        return "\n  ".join([self.source + ("" if self.frame is None else f", frame {self.frame}"), *lines(self)])
