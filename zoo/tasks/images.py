"""What the tasks that take pictures share."""

import argparse
import itertools
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td
from trtdsl import nn
from trtdsl.command import dim

from ..media import pictures
from ..models.spec import ModelSpec
from ..uint8 import with_uint8_input
from .base import Base, Sample, read_lines


def known_names(data_set: str) -> list[str]:
    return read_lines(Path(__file__).parent / "labels" / f"{data_set}.txt")


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class ImageTask(Base):
    extras: tuple[str, ...] = ("uint8", "labels", "mean", "std")

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        super().__init__(name, spec, args)
        height, cross, width = args.size.lower().partition("x")
        self.height, self.width = dim("height", height), dim("width", width if cross else height)
        self.labels = read_lines(args.labels) if args.labels else None
        self.folder = Path(os.path.expanduser(args.save_to or "."))
        if "save_to" in self.extras and args.run:
            pictures.check_folder(self.folder)
        given = [*(args.run or ()), args.labels, args.weights, args.calibration]
        self.taken = {pictures.identity(path) for path in given if path} - {None}  # never written over

    @abstractmethod
    def fit(self, image: Image.Image) -> Image.Image:
        """The picture in a size that the network takes."""

    def resized(self, image: Image.Image, width: int, height: int, box: Any = None) -> Image.Image:
        return image.resize((width, height), Image.Resampling[self.preprocessing.interpolation.upper()], box)

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and standard deviation."""
        channels = len(self.preprocessing.mean)
        mean = np.array(self.args.mean or self.preprocessing.mean, np.float32)
        std = np.array(self.args.std or self.preprocessing.std, np.float32)
        if not {mean.size, std.size} <= {1, channels} or not (np.isfinite(mean).all() and (std > 0).all()):
            raise td.ArgumentError(f"--mean and --std take 1 or {channels} numbers each, and --std positive ones")
        return np.resize(mean, channels), np.resize(std, channels)

    def inputs(self) -> list[td.Input]:
        channels = len(self.preprocessing.mean)
        if self.args.uint8:
            return [td.Input("image", (self.batch, self.height, self.width, channels), "uint8")]
        return [td.Input("image", (self.batch, channels, self.height, self.width))]

    def wrap(self, model: nn.Module) -> nn.Module:
        mean, std = self.statistics()
        return with_uint8_input(model, mean.tolist(), std.tolist()) if self.args.uint8 else model

    def open(self, path: str) -> Image.Image:
        return pictures.read(path, note=self.note)

    def read(self, items: Iterable[str]) -> Iterator[Sample]:
        mean, std = self.statistics()
        for path in items:
            image = self.open(path)
            pixels = np.atleast_3d(np.asarray(self.fit(image)))
            array = pixels if self.args.uint8 else ((pixels / np.float32(255) - mean) / std).transpose(2, 0, 1)
            yield Sample(path, (array,), image)

    def items_in(self, folder: Path) -> Sequence[str]:
        return pictures.in_folder(folder)

    def class_names(self, count: int, usual: Sequence[str] = ()) -> Sequence[str]:
        """Those from --labels, or the usual data set's if it has as many."""
        if self.labels is not None and len(self.labels) != count:
            raise td.ArgumentError(f"{self.args.labels} has {len(self.labels)} names, but the model {count} classes")
        return self.labels or (usual if len(usual) == count else [f"class {label}" for label in range(count)])

    def save(self, sample: Sample, annotated: Image.Image) -> None:
        stem = Path(sample.name).stem
        numbered = (self.folder / f"{stem}{f'-{n}' * (n > 1)}.{self.name}.jpg" for n in itertools.count(1))
        path = next(path for path in numbered if pictures.identity(path) not in self.taken)
        pictures.write(annotated, path)
        self.taken.add(pictures.identity(path))
        print(f"  Wrote {path}")
