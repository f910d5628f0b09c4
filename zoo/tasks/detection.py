"""What the detectors share."""

import argparse
from collections.abc import Iterable, Iterator

import trtdsl as td

from ..models.spec import ModelSpec
from ..results import Result
from .images import ImageTask
from .info import ModelInfo


class DetectionTask(ImageTask):
    kind = "detect"
    extras: tuple[str, ...] = (*ImageTask.extras, "threshold")
    threshold: float
    has_threshold_built_in = False

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        self.threshold = self.threshold if args.threshold is None else args.threshold
        if not 0 <= self.threshold <= 1:
            raise td.ArgumentError(f"--threshold is a score from 0 to 1, but got {self.threshold}")

    def describe(self, results: Iterable[Result]) -> Iterator[str]:
        for result in results:
            yield str(result) if len(result) else f"{result.source}\n  Nothing scores above {self.threshold}"
