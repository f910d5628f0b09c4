"""A vector for each image."""

from collections.abc import Iterable, Iterator
from typing import Any

from trtdsl.frames import Placement

from ..results import Result
from ..results.text import compared
from .base import Base, Sample
from .images import ImageTask


class Task(ImageTask):
    kind = "embed"
    extras = (*Base.extras, "uint8", "mean", "std")

    def placement(self, width: int, height: int) -> Placement:
        return self.cropped(width, height)

    def decode(self, sample: Sample, outputs: Any) -> None:
        sample.result.embedding = outputs

    def describe(self, results: Iterable[Result]) -> Iterator[str]:
        return compared(results, most=64)  # a folder may hold thousands
