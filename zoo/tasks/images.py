"""What the tasks that take images share."""

import argparse
import dataclasses
import functools
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.command import dim
from trtdsl.frames import Placement

from ..media import pictures, sources
from ..models.spec import ModelSpec
from ..results import Result
from ..uint8 import with_uint8_input
from .base import Base, OnError, Sample, read_lines, span
from .info import ModelInfo


@functools.cache
def known_names(data_set: str) -> list[str]:
    return read_lines(Path(__file__).parent / "labels" / f"{data_set}.txt")


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class ImageTask(Base):
    extras: tuple[str, ...] = (*Base.extras, "uint8", "labels", "mean", "std", "no_annotate", "evaluate")
    planes: str | None = None  # the output from which masks are mixed. `decode` gets a function in its place
    usual_names: Sequence[str] = ()
    bgr = False  # whether arrays come in OpenCV's order

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        height, cross, width = self.size.lower().partition("x")
        self.height, self.width = dim("height", height), dim("width", width if cross else height)
        self.channels, self.labels = len(self.preprocessing.mean), args.labels
        if isinstance(self.labels, str | os.PathLike):
            self.labels = read_lines(os.fspath(self.labels))

    @abstractmethod
    def placement(self, width: int, height: int) -> Placement | None:
        """Where an image of this size goes in the input. A task that gives none has a `fit` of its own."""

    def stretched(self, width: int, height: int) -> Placement:
        return Placement((width, height), (width, height), interpolation=self.preprocessing.interpolation)

    def cropped(self, width: int, height: int) -> Placement:
        """torchvision's resize and centre crop. At another --size, the crop keeps its share of the image."""
        size, resize = (span(self.width)[1], span(self.height)[1]), self.preprocessing.resize
        if not resize:
            return self.stretched(*size)
        least_width, least_height = (side * resize // int(self.preprocessing.size) for side in size)
        scaled = max(least_width, width * least_height // height), max(least_height, height * least_width // width)
        left, top = (-round((whole - side) / 2) for whole, side in zip(scaled, size))
        return Placement(size, scaled, (left, top), self.preprocessing.interpolation, fill=0)

    def scale_of(self, width: int, height: int) -> float:
        """What makes the shorter side its `opt`, unless the longer would pass its `max`."""
        axes = list(zip((width, height), map(span, (self.width, self.height))))
        return min(max(opt / size for size, (_, opt, _) in axes), *(most / size for size, (_, _, most) in axes))

    def by_shorter_side(self, width: int, height: int) -> Placement:
        """Scaled by `scale_of`, and stretched where that leaves less than `min`, as at a static size."""
        scale, axes = self.scale_of(width, height), ((width, self.width), (height, self.height))
        # As transformers does, this rounds the shorter side, and cuts off the longer side's fraction.
        sizes = (max(int(n * scale + (0.5 if n == min(width, height) else 1e-6)), span(axis)[0]) for n, axis in axes)
        return self.stretched(*sizes)

    def fit(self, sample: Sample) -> np.ndarray:
        """The input's pixels: uint8 (height, width, channels)."""
        return sample.placement.apply(sample.result.image, gray=self.channels == 1)

    @functools.cached_property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and standard deviation."""
        mean = np.array(self.args.mean or self.preprocessing.mean, np.float32)
        std = np.array(self.args.std or self.preprocessing.std, np.float32)
        if not {mean.size, std.size} <= {1, self.channels} or not (np.isfinite(mean).all() and (std > 0).all()):
            raise td.ArgumentError(f"--mean and --std take 1 or {self.channels} numbers each, and --std positive ones")
        return np.resize(mean, self.channels), np.resize(std, self.channels)

    def require_multiples(self, step: int) -> None:
        if any(size % step for size in (*span(self.height), *span(self.width))):
            raise td.ArgumentError(f"{self.name} takes sizes that are multiples of {step}, but got --size {self.size}")

    def inputs(self) -> list[td.Input]:
        if self.args.uint8:
            return [td.Input("image", (self.batch, self.height, self.width, self.channels), "uint8")]
        return [td.Input("image", (self.batch, self.channels, self.height, self.width))]

    def wrap(self, model: nn.Module) -> nn.Module:
        mean, std = self.statistics
        return with_uint8_input(model, mean.tolist(), std.tolist()) if self.args.uint8 else model

    def notes(self) -> dict[str, Any]:
        return dataclasses.replace(self.info, names=list(self.labels) if self.labels else self.info.names).notes()

    def open(self, path: str) -> np.ndarray:
        return np.asarray(pictures.read(path, note=self.note))

    def on_host(self, sample: Sample) -> Sample:
        """Gives a sample its array."""
        pixels, (mean, std) = self.fit(sample), self.statistics
        sample.arrays = (pixels if self.args.uint8 else ((pixels / np.float32(255) - mean) / std).transpose(2, 0, 1),)
        return sample

    def _reader(self, on_host: bool) -> sources.Reader[Sample]:
        def prepare(frame: sources.Frame) -> Sample:
            result = Result(self.kind, frame.name, frame.pixels, frame.number, frame.time)
            if self.channels not in (1, frame.pixels.shape[2]):
                raise td.ArgumentError(f"the model takes arrays of {self.channels} channels, and {frame.name} has 3")
            placement = self.placement(*result.size)
            sample = Sample(result, (), placement, placement and placement.size)
            return self.on_host(sample) if on_host or not placement else sample

        return sources.Reader(self.open, prepare, self.channels, self.bgr, keeps=span(self.batch)[2] > 1)

    def sample(self, source: Any, on_host: bool = True) -> Sample:
        return self._reader(on_host).one(source)

    def samples(self, sources: Any, on_error: OnError = None, on_host: bool = True) -> Iterator[Sample]:
        return self._reader(on_host).many(sources, on_error)

    def items_in(self, folder: Path) -> Sequence[str]:
        return pictures.in_folder(folder)

    def class_names(self, count: int | None = None) -> Sequence[str]:
        """Those from --labels, or the checkpoint's own, or the usual data set's if it has as many."""
        count = count or self.info.num_classes or len(self.usual_names)
        if self.labels is not None and len(self.labels) != count:
            given = "labels" if self.labels is self.args.labels else self.args.labels
            raise td.ArgumentError(f"{given} has {len(self.labels)} names, but the model {count} classes")
        fitting = (names for names in (self.labels, self.info.names, self.usual_names) if names and len(names) == count)
        return next(fitting, None) or [f"class {label}" for label in range(count)]
