"""`Predictor`: from images, video or sentences to results."""

import argparse
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

import trtdsl as td
from trtdsl.frames import FrameRunner

from . import registry
from .results import Result
from .tasks import task_of
from .tasks.base import Base, OnError, Sample
from .tasks.detection import DetectionTask
from .tasks.images import ImageTask
from .tasks.info import ModelInfo

_LATER_SETTINGS = {"iou": None, "max_detections": None, "plain": False}  # which the first release didn't save


class Predictor:
    """Runs an engine that `zoo.build` or `python -m zoo` made, with all that goes before and after it.

    `engine` is that engine or its path. `labels` replaces the classes' names, with a list or a file of them, and
    `threshold` is the least score of a detection. With `bgr`, arrays are in OpenCV's order of colours.
    """

    engine: td.Engine | None  # None on the simulator

    def __init__(
        self,
        engine: td.Engine | str | os.PathLike[str],
        *,
        labels: Sequence[str] | str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        bgr: bool = False,
        device: int = 0,
    ) -> None:
        engine = engine if isinstance(engine, td.Engine) else td.load(engine, device)
        if not (notes := engine.notes.get("zoo")):
            raise td.EngineError(
                "this engine doesn't say how its inputs are prepared; make it with zoo.build(name, weights), "
                "or with `python -m zoo NAME --build`"
            )
        name, args = notes["name"], argparse.Namespace(**_LATER_SETTINGS | notes["settings"], labels=labels)
        if args.no_nms:
            raise td.ArgumentError("a predictor gives what NMS keeps, so it can't use an engine built with --no-nms")
        task = task_of(name, args, ModelInfo.from_notes(notes, registry.find(name)))
        task.restore(notes)
        if threshold is not None:
            if not isinstance(task, DetectionTask):
                raise td.ArgumentError(f"{name} is no detector, so it has no use for a threshold")
            if not (least := task.threshold * task.has_threshold_built_in) <= threshold <= 1:
                raise td.ArgumentError(
                    f"this engine's threshold can be {least:g} to 1, but got {threshold}; "
                    "for a lower one, build it again with that threshold"
                )
            task.threshold = threshold
        self._start(task, engine, bgr)

    @classmethod
    def _of(cls, task: Base, run: td.Engine | Callable[..., Any], bgr: bool = False) -> Self:
        """For an engine, or for a network's `simulate`."""
        predictor = cls.__new__(cls)
        predictor._start(task, run, bgr)
        return predictor

    def _start(self, task: Base, run: td.Engine | Callable[..., Any], bgr: bool) -> None:
        self._task, self._run, self._lock = task, run, threading.Lock()
        self.engine = run if isinstance(run, td.Engine) else None
        task.tell = lambda text: warnings.warn(text, stacklevel=2)
        if isinstance(task, ImageTask):
            task.bgr = bgr

    @property
    def task(self) -> str:
        """One of classify, detect, segment, pose, obb, semantic, embed, read and upscale."""
        return self._task.kind

    def __call__(self, source: Any) -> Result:
        """The result for one image or sentence. An image is a path, a Pillow image or a uint8 array."""
        return self._results([self._task.sample(source, on_host=self.engine is None)])[0]

    def map(self, sources: Any, on_error: OnError = None) -> Iterator[Result]:
        """The results, in order, for a video, a folder, or any iterable of these or of images or sentences.

        Threads decode the next files or frames meanwhile. An input that can't be read raises its error, unless
        `on_error(name, error)` is given to be told of it.
        """
        for group in self._task.groups(self._task.samples(sources, on_error, on_host=self.engine is None)):
            yield from self._results(group)

    def save(self, path: str | os.PathLike[str]) -> Self:
        """Saves the engine, which is all that `Predictor(path)` needs."""
        if self.engine is None:
            raise td.ArgumentError("this predictor runs on the simulator; to save an engine, leave simulate=True out")
        self.engine.save(path)
        return self

    @functools.cached_property
    def _frames(self) -> FrameRunner:
        assert self.engine and isinstance(self._task, ImageTask)
        mean, std = self._task.statistics
        return FrameRunner(self.engine, mean.tolist(), std.tolist(), planes=self._task.planes)

    def _results(self, group: list[Sample]) -> list[Result]:
        if self.engine and not td.has_gpu():
            raise td.DeviceError(
                f"running an engine needs a GPU, but {td.cuda.unavailable()}; zoo.build(..., simulate=True) needs none"
            )
        for batch in self._task.split(group):
            self._run_batch(batch)
        return [sample.result for sample in group]

    def _run_batch(self, group: list[Sample]) -> None:
        task, on_host = self._task, bool(group[0].arrays)
        with self._lock:  # the planes stay on the GPU until the masks are made
            if on_host:
                outputs = self._run(*task.stacked([sample.arrays for sample in group]))
            else:
                outputs = self._frames([np.asarray(s.result.image) for s in group], [s.placement for s in group])
            for row, sample in enumerate(group):
                own = self._row(outputs, row, sample)
                if planes := getattr(task, "planes", None):
                    width, height = sample.result.size
                    on_cpu = functools.partial(sample.placement.masks, own.get(planes), width=width, height=height)
                    own[planes] = on_cpu if on_host else functools.partial(self._frames.masks, row)
                task.decode(sample, own)

    def _row(self, outputs: Any, row: int, sample: Sample) -> Any:
        is_dict = isinstance(outputs, dict)
        own: Any = {key: value[row] for key, value in outputs.items() if value is not None} if is_dict else outputs[row]
        if not all(np.isfinite(values).all() for values in (own.values() if is_dict else [own])):
            advice = "" if self._task.args.precision == "fp32" else "; try --precision fp32"
            raise td.Error(f"the result for {sample.result.source} holds NaN or infinity{advice}")
        return own

    def __repr__(self) -> str:
        where = "the simulator" if self.engine is None else f"GPU {self.engine.device}"
        return f"<Predictor of {self._task.name}, to {self.task} at size {self._task.size}, on {where}>"
