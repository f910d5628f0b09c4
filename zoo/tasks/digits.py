"""Handwritten digits."""

import argparse
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

import trtdsl as td

from ..media import pictures
from ..models.spec import ModelSpec
from ..results import Result
from . import classification
from .base import Sample
from .info import ModelInfo

SIDE, BOX = 28, 20  # MNIST's digits fit a box of 20 pixels, and have their centre of mass in the middle of 28
SHADES = " .:-=+*#%@"


class Task(classification.Task):
    usual_names = list("0123456789")

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        if (self.height, self.width) != (SIDE, SIDE):
            raise td.ArgumentError(f"{name} only takes --size {SIDE}; images of any size are scaled to it")

    def open(self, path: str) -> np.ndarray:
        # On a transparent background, the ink may have any colour.
        views = [pictures.read(path, paper, self.note) for paper in ("white", "black")]
        return np.asarray(max(views, key=lambda view: np.asarray(view.convert("F")).std()))

    def placement(self, width: int, height: int) -> None:
        return None

    def fit(self, sample: Sample) -> np.ndarray:
        image = _ink(sample.result)
        image = image.crop(image.getbbox())
        width, height = (max(1, round(size * BOX / max(image.size))) for size in image.size)
        ink = np.asarray(image.convert("F").resize((width, height), Image.Resampling.BILINEAR))
        top, left = (round(SIDE / 2 - np.average(places, weights=ink)) for places in np.indices(ink.shape))
        canvas = Image.new("L", (SIDE, SIDE))
        canvas.paste(Image.fromarray(np.uint8(255 * ink / ink.max())), (left, top))
        return np.asarray(canvas)[..., None]

    def describe(self, results: Iterable[Result]) -> Iterator[str]:
        for result in results:
            shades = self.fit(Sample(result))[..., 0].astype(int) * len(SHADES) // 256
            drawing = ["".join(2 * SHADES[shade] for shade in row) for row in shades]
            chances = result.scores[result.classes.argsort()]
            bars = [f"  {name}  {p:6.1%}  {'*' * round(20 * p)}" for name, p in zip(result.names, chances)]
            yield "\n".join(line.rstrip() for line in [result.source, *drawing, *bars, f"Digit: {result.labels[0]}"])


def _ink(result: Result) -> Image.Image:
    """Light on black."""
    gray = np.asarray(Image.fromarray(np.asarray(result.image)).convert("F"))
    ink = gray - np.median(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]]))
    ink = ink if ink.max() > -ink.min() else -ink
    if not ink.max():
        raise td.ArgumentError(f"{result.source} is blank")
    ink /= ink.max()
    return Image.fromarray(np.uint8(255 * ink * (ink > 0.2)))  # the rest is the paper's grain and shading
