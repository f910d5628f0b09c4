"""Boxes and masks, drawn on a picture."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont


class Detection(NamedTuple):
    label: int
    name: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2, in the picture's pixels

    @property
    def is_inverted(self) -> bool:
        return self.box[0] > self.box[2] or self.box[1] > self.box[3]


def colour(label: int) -> tuple[int, ...]:
    """Steps of the golden angle keep nearby classes apart."""
    return ImageColor.getrgb(f"hsv({label * 137.5 % 360}, 70%, 100%)")


def with_boxes(image: Image.Image, detections: Iterable[Detection]) -> Image.Image:
    image, unit = image.copy(), max(1, round(max(image.size) / 300))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(12, 7 * unit))
    drawn = (found for found in detections if not found.is_inverted)
    ordered = sorted(drawn, key=lambda found: found.score)  # the best on top
    for found in ordered:
        draw.rectangle(found.box, outline=colour(found.label), width=unit)  # type: ignore[arg-type]
    for found in ordered:
        text = f"{found.name} {found.score:.2f}"
        width, height = (size + 2 * unit for size in font.getbbox(text)[2:])
        x, y = max(0, min(found.box[0], image.width - width)), max(0, found.box[1] - height)
        draw.rectangle((x, y, x + width, y + height), fill=colour(found.label))
        draw.text((x + unit, y), text, "black", font)
    return image


def with_mask(image: Image.Image, labels: np.ndarray) -> Image.Image:
    """Tints each pixel by its class. Class 0 is the background, and stays as it is."""
    palette = np.array([colour(label) for label in range(labels.max() + 1)], np.uint8)
    opacity = Image.fromarray(np.where(labels > 0, 128, 0).astype(np.uint8))
    return Image.composite(Image.fromarray(palette[labels]), image, opacity)
