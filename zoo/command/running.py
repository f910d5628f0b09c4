"""--run: from its inputs to printed results and files."""

import contextlib
import itertools
import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trtdsl as td

from ..media import pictures, sources, video
from ..predictor import Predictor
from ..results import Result, formats
from ..tasks.base import Base
from ..tasks.images import ImageTask
from .annotating import Annotator, is_annotated
from .progress import Progress


class Run:
    """Making one checks its inputs and its folder."""

    can_use_saved_engine = True

    def __init__(self, task: Base) -> None:
        args = self.args = task.args
        self.folder, self.items = Path(os.path.expanduser(args.save_to or ".")), list(args.run)
        self.progress = Progress(len(self.items))
        if isinstance(task, ImageTask):
            self.items = [file for item in args.run for file in _files(item, task.name)]
            lengths = [_length(item) for item in self.items]
            self.progress.total = None if None in lengths else sum(filter(None, lengths))
            if len(self.items) == 1 or not any(map(pictures.identity, self.items)):
                _check_readable(self.items[0])
        else:
            task.sample(self.items[0])
        self.count = self.progress.total or len(self.items)
        if args.format or self._annotates(task, any(map(sources.is_video, self.items))):
            pictures.check_folder(self.folder)

    def _annotates(self, task: Base, is_video: bool) -> bool:
        """Images that only get a label or a text are annotated only if there is a place for them."""
        wanted = task.kind not in ("classify", "read") or is_video or (self.args.save_to and not self.args.format)
        return "no_annotate" in task.extras and bool(wanted) and not self.args.no_annotate

    def prepare(self, task: Base) -> Base:
        for format in self.args.format or ():
            formats.check(format, task.kind)
        return task

    def sample(self, task: Base) -> Any:
        """The arrays that --verify runs."""
        if not self.args.verify:
            return None
        group = next(task.groups(task.samples(self.items, lambda name, error: None)), None)
        return group and task.stacked([sample.arrays for sample in group])

    def perform(self, task: Base, predictor: Predictor) -> int:
        args = self.args
        task.tell = lambda text: print(f"Note: {text}")
        labels = args.labels if isinstance(task, ImageTask) else None
        protected = {pictures.identity(path) for path in [*self.items, labels, args.weights, args.calibration] if path}
        with contextlib.ExitStack() as stack:
            writers = [
                stack.enter_context(formats.writer(format, self.folder, task.name, protected - {None}))
                for format in dict.fromkeys(args.format or ())
            ]
            annotator = stack.enter_context(contextlib.closing(Annotator(self.folder, task.name, protected)))
            results: Any = self.progress.follow(predictor.map(self.items, self.progress.report))
            stack.enter_context(contextlib.closing(results))
            wrote: list[Path] = []

            def written(results: Iterator[Result]) -> Iterator[Result]:
                for result in results:
                    for writer in writers:
                        writer.write(result)
                    if self._annotates(task, result.frame is not None):
                        wrote[:] = [annotator.write(result)]
                    yield result

            for _, run in itertools.groupby(results, lambda result: result.frame is not None and result.source):
                first = next(run)
                run = written(itertools.chain([first], run))
                for text in task.describe(run) if first.frame is None else [_summary(run)]:
                    print(text, *(f"  Wrote {path}" for path in wrote), sep="\n")
                    wrote.clear()
        for path in (path for writer in writers for path in writer.paths):
            print(f"Wrote {path}")
        if self.progress.failures:
            raise td.Error(f"{self.progress.failures} of {len(self.items)} inputs couldn't be read in full")
        return 0


def _files(item: str, name: str) -> list[str]:
    """In a folder, what an earlier run annotated doesn't count."""
    found = sources.files(item)
    return [file for file in found if file == item or not is_annotated(file, name)] or found


def _check_readable(path: str) -> None:
    local = os.path.expanduser(path)
    if sources.is_video(path):
        video.Reader(path).close()
    elif os.path.isfile(local) or not os.path.exists(local):  # a pipe can be read only once
        pictures.read(path, note=lambda text: None)


def _length(path: str) -> int | None:
    if not sources.is_video(path):
        return 1
    try:
        with video.Reader(path) as reader:
            return reader.frames
    except td.ArgumentError:  # it is reported in its turn
        return 1


def _summary(frames: Iterator[Result]) -> str:
    """A video's frames, and in how many of them each class was found."""
    start, seen, count = time.perf_counter(), Counter[str](), 0
    for count, result in enumerate(frames, 1):  # noqa: B007
        labels = [result.names[result.classes[0]]] if result.task == "classify" else result.labels
        seen.update({result.text} if result.text else set(labels))
    lines = [f"{result.source}: {count} frames, at {count / (time.perf_counter() - start):.1f} a second"]
    return "\n".join([*lines, *(f"  {name} in {frames} frames" for name, frames in seen.most_common(10))])
