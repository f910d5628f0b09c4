"""Super-resolution. An image that is larger than the input is cut into tiles that overlap."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import trtdsl as td

from .base import Base, Sample, span
from .images import ImageTask

MARGIN = 16  # the pixels along a tile's inner edges that only give context


class Stretch(NamedTuple):
    """Along one axis of the image: the pixels that a tile reads, and those of them that it gives."""

    start: int
    length: int
    keep_from: int
    keep_to: int


def stretches(length: int, least: int, most: int) -> list[Stretch]:
    """All have one length, so that they share a batch and its kernels."""
    if length <= most:
        return [Stretch(0, max(length, least), 0, length)]
    step = most - 2 * min(MARGIN, most // 4)
    starts = [*range(0, length - most, step), length - most]
    cuts = [0, *((start + most + following) // 2 for start, following in itertools.pairwise(starts)), length]
    return [Stretch(start, most, *kept) for start, kept in zip(starts, itertools.pairwise(cuts))]


class Task(ImageTask):
    kind = "upscale"
    extras = (*Base.extras, "uint8", "no_annotate")

    def inputs(self) -> list[td.Input]:
        if min(span(self.height)[2], span(self.width)[2]) < MARGIN:
            raise td.ArgumentError(
                f"--size is the side of a tile, {MARGIN} or more, but got {self.size}; the checkpoint decides the scale"
            )
        return super().inputs()

    def placement(self, width: int, height: int) -> None:
        return None

    def _tiles(self, sample: Sample) -> Iterator[tuple[Stretch, ...]]:
        axes = zip(sample.result.size[::-1], map(span, (self.height, self.width)))
        return itertools.product(*(stretches(length, least, most) for length, (least, _, most) in axes))

    def fit(self, sample: Sample) -> np.ndarray:
        """The sample's tile. Calibration and --verify see an image's first one."""
        rows, columns = sample.placement or next(self._tiles(sample))
        pixels = np.asarray(sample.result.image)[rows.start :, columns.start :][: rows.length, : columns.length]
        sample.kind = rows.length, columns.length, 3
        return np.pad(pixels, [(0, missing) for missing in np.subtract(sample.kind, pixels.shape)], "reflect")

    def split(self, group: list[Sample]) -> Iterable[list[Sample]]:
        tiles = (Sample(whole.result, placement=tile) for whole in group for tile in self._tiles(whole))
        return self.groups(map(self.on_host, tiles))

    def decode(self, sample: Sample, outputs: Any) -> None:
        result, scale = sample.result, outputs.shape[1] // sample.placement[0].length
        if result.upscaled is None:
            result.upscaled = np.empty((result.size[1] * scale, result.size[0] * scale, 3), np.uint8)
        kept = [(axis.start * scale, axis.keep_from * scale, axis.keep_to * scale) for axis in sample.placement]
        rows, columns = (slice(first - start, last - start) for start, first, last in kept)
        place = tuple(slice(first, last) for _, first, last in kept)
        result.upscaled[place] = (outputs[:, rows, columns].clip(0, 1) * 255 + 0.5).transpose(1, 2, 0)
