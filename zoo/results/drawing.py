"""A result, drawn on its image."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

import trtdsl as td

from .result import Result

LEAST_KEYPOINT_SCORE = 0.5
TOP_CLASSES = 5
# COCO's 17 points, as chains with a colour each: the face, the trunk, the arms and the legs.
SKELETON: tuple[list[tuple[int, ...]], ...] = (
    [(5, 3, 1, 0, 2, 4, 6), (1, 2)],
    [(5, 6, 12, 11, 5)],
    [(5, 7, 9), (6, 8, 10)],
    [(11, 13, 15), (12, 14, 16)],
)


def colour(label: int) -> tuple[int, ...]:
    """A class's colour. Steps of the golden angle keep nearby classes apart."""
    return ImageColor.getrgb(f"hsv({label * 137.5 % 360}, 70%, 100%)")


def annotated(result: Result) -> Image.Image:
    """A copy of the result's image with all that was found on it. An object with an inverted box is left out."""
    if result.image is None:
        raise td.ArgumentError(f"the result for {result.source!r} has no image to draw on")
    if result.upscaled is not None:
        return Image.fromarray(result.upscaled)
    image, unit = Image.fromarray(result.image), max(1, round(max(result.size) / 300))
    if result.class_map is not None:
        _tint_classes(image, result.class_map)
    elif result.text is not None:
        image.paste(_rendered(f"{result.text} {result.scores[0]:.2f}", 0, unit))
    elif result.boxes is not None:
        _draw_objects(image, result, result.boxes, unit)
    else:
        for row in range(min(len(result), TOP_CLASSES)):
            tag = _tag(result, row, unit)
            image.paste(tag, (0, row * tag.height))
    return image


def _tint_classes(image: Image.Image, class_map: np.ndarray) -> None:
    """Class 0 is the background, and stays as it is."""
    labels = class_map.astype(np.int32, copy=False)
    palette = np.array([colour(label) for label in range(labels.max() + 1)], np.uint8)
    image.paste(Image.fromarray(palette.take(labels, 0)), mask=Image.fromarray((labels > 0) * np.uint8(128)))


def _draw_objects(image: Image.Image, result: Result, boxes: np.ndarray, unit: int) -> None:
    upright = (boxes[:, 0] <= boxes[:, 2]) & (boxes[:, 1] <= boxes[:, 3])
    rows = [row for row in np.argsort(result.scores) if upright[row]]  # the best on top
    draw, corners = ImageDraw.Draw(image), result.corners
    if result.mask_crops is not None:
        for row in rows:
            left, top, pixels = result.mask_crops[row]
            if pixels.size:
                draw.bitmap((int(left), int(top)), Image.fromarray(pixels * np.uint8(128)), colour(result.classes[row]))
    for row in rows:
        if corners is None:
            draw.rectangle(boxes[row].tolist(), outline=colour(result.classes[row]), width=unit)
        else:  # one side more than there are, so that every corner is a joint
            draw.line(corners[row, [0, 1, 2, 3, 0, 1]].ravel().tolist(), colour(result.classes[row]), unit + 1, "curve")
        if result.keypoints is not None:
            _draw_keypoints(draw, result.keypoints[row], unit)
    for row in rows:
        x, y = boxes[row, :2] if corners is None else min(corners[row], key=lambda corner: corner[1])
        tag = _tag(result, row, unit)
        image.paste(tag, (max(0, min(int(x), image.width - tag.width)), max(0, int(y) - tag.height)))


def _draw_keypoints(draw: ImageDraw.ImageDraw, points: np.ndarray, unit: int) -> None:
    shown = {i: (x, y) for i, (x, y, *score) in enumerate(points.tolist()) if min(score or [1]) >= LEAST_KEYPOINT_SCORE}
    if len(points) == 17:
        for part, chains in enumerate(SKELETON, 1):
            for start, end in (pair for chain in chains for pair in pairwise(chain)):
                if start in shown and end in shown:
                    draw.line([shown[start], shown[end]], colour(part), unit + 1)
    for index, point in shown.items():
        draw.circle(point, 1.5 * unit + 1, colour(index), "black")


def _tag(result: Result, row: int, unit: int) -> Image.Image:
    label = int(result.classes[row])
    return _rendered(f"{result.names[label]} {result.scores[row]:.2f}", label, unit)


@lru_cache(256)  # rendering text is the slowest step, and a video's frames repeat it
def _rendered(text: str, label: int, unit: int) -> Image.Image:
    font = _font(max(12, 7 * unit))
    tag = Image.new("RGB", (int(font.getlength(text)) + 2 * unit, font.getbbox("Ag")[3] + unit), colour(label))
    ImageDraw.Draw(tag).text((unit, 0), text, "black", font)
    return tag


@lru_cache(8)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
