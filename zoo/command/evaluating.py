"""--evaluate: a model's accuracy on a labelled folder."""

import argparse
import os
from collections.abc import Collection
from typing import Any

import trtdsl as td

from .. import evaluation
from ..predictor import Predictor
from ..tasks import task_of
from ..tasks.base import Base
from ..tasks.detection import DetectionTask
from ..tasks.images import ImageTask
from .progress import Progress

LOW_THRESHOLD = 0.001  # mAP ranks every detection, however weak


class Evaluation:
    def __init__(self, task: Base, given: Collection[str]) -> None:
        self.args = args = task.args
        if not os.path.exists(os.path.expanduser(args.evaluate)):
            raise td.ArgumentError(f"can't read {args.evaluate}: there is no such file or folder")
        self.changes: dict[str, Any] = {} if "threshold" in given else {"threshold": LOW_THRESHOLD}
        is_built_in = isinstance(task, DetectionTask) and task.has_threshold_built_in
        if is_built_in:
            self.changes = {} if args.plan else self.changes | {"multi_label": True}
        self.can_use_saved_engine = not (is_built_in and self.changes)

    def prepare(self, task: Base) -> Base:
        """Reads the labels, and returns the task to evaluate."""
        assert isinstance(task, ImageTask)
        self.labelled = evaluation.load(self.args.evaluate, task.kind, task.class_names())
        self.count = len(self.labelled.pictures)
        if isinstance(task, DetectionTask):
            return task_of(task.name, argparse.Namespace(**vars(task.args) | self.changes), task.info)
        return task

    def sample(self, task: Base) -> Any:
        return None

    def perform(self, task: Base, predictor: Predictor) -> int:
        task.tell, progress = lambda text: print(f"Note: {text}"), Progress(self.count)
        if isinstance(task, DetectionTask) and task.threshold > 10 * LOW_THRESHOLD:
            print(f"Note: the threshold {task.threshold} lowers mAP, which is usually measured at {LOW_THRESHOLD}")
        print(self.labelled.score(progress.follow(predictor.map(self.labelled.pictures, progress.report))))
        return int(bool(progress.failures))
