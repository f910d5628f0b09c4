"""Handwritten digits."""

import argparse
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td

from ..media import pictures
from ..models.spec import ModelSpec
from .base import Sample
from .images import ImageTask, softmax

SIDE, BOX = 28, 20  # MNIST's digits fit a box of 20 pixels, and have their centre of mass in the middle of 28
SHADES = " .:-=+*#%@"


class Task(ImageTask):
    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        super().__init__(name, spec, args)
        if (self.height, self.width) != (SIDE, SIDE):
            raise td.ArgumentError(f"{name} only takes --size {SIDE}; pictures of any size are scaled to it")

    def open(self, path: str) -> Image.Image:
        """The ink, light on black."""
        # On a transparent background, the ink may have any colour.
        views = [np.asarray(pictures.read(path, paper, self.note).convert("F")) for paper in ("white", "black")]
        gray = max(views, key=lambda view: view.std())
        ink = gray - np.median(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]]))
        ink = ink if ink.max() > -ink.min() else -ink
        if not ink.max():
            raise td.ArgumentError(f"{path} is blank")
        ink /= ink.max()
        return Image.fromarray(np.uint8(255 * ink * (ink > 0.2)))  # the rest is the paper's grain and shading

    def fit(self, image: Image.Image) -> Image.Image:
        image = image.crop(image.getbbox())
        width, height = (max(1, round(size * BOX / max(image.size))) for size in image.size)
        ink = np.asarray(image.convert("F").resize((width, height), Image.Resampling.BILINEAR))
        top, left = (round(SIDE / 2 - np.average(places, weights=ink)) for places in np.indices(ink.shape))
        canvas = Image.new("L", (SIDE, SIDE))
        canvas.paste(Image.fromarray(np.uint8(255 * ink / ink.max())), (left, top))
        return canvas

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        for sample, logits in results:
            names, chances = self.class_names(len(logits), "0123456789"), softmax(logits)
            print(sample.name)
            for row in np.asarray(self.fit(sample.source), int) * len(SHADES) // 256:
                print("".join(2 * SHADES[shade] for shade in row).rstrip())
            for name, chance in zip(names, chances):
                print(f"  {name}  {chance:6.1%}  {'*' * round(20 * chance)}".rstrip())
            print(f"Digit: {names[int(chances.argmax())]}")
