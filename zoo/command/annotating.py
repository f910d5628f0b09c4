"""Writing annotated images and videos, never over an input or over each other."""

import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ..media import pictures, video
from ..results import Result


def is_annotated(path: str, name: str) -> bool:
    """Whether a file is named like those that the model `name` annotates."""
    return path.endswith(tuple(f".{name}.{suffix}" for suffix in ("jpg", "png", "mp4")))


class Annotator:
    """`protected` holds the `pictures.identity` of each file that must stay."""

    def __init__(self, folder: Path, name: str, protected: Collection[Any]) -> None:
        self._folder, self._name, self._taken = folder, name, set(protected) - {None}
        self._video: video.Writer | None = None

    def _free_path(self, source: str, suffix: str) -> Path:
        stem = Path(source).stem
        numbered = (self._folder / f"{stem}{f'-{n}' * (n > 1)}.{self._name}{suffix}" for n in itertools.count(1))
        return next(path for path in numbered if pictures.identity(path) not in self._taken)

    def write(self, result: Result) -> Path:
        """Returns the file that it went to."""
        if not result.frame:
            self.close()
        if result.frame is None:
            suffix = ".jpg" if result.upscaled is None else ".png"
            pictures.write(result.draw(), path := self._free_path(result.source, suffix))
        else:
            if self._video is None:
                with video.Reader(result.source) as reader:
                    self._video = video.Writer(self._free_path(result.source, ".mp4"), reader.rate)
            self._video.write(np.asarray(result.draw()), result.time or 0)
            path = self._video.path
        self._taken.add(pictures.identity(path))
        self._taken.discard(None)
        return path

    def close(self) -> None:
        if self._video:
            writer, self._video = self._video, None
            writer.close()
            self._taken.add(pictures.identity(writer.path))
            self._taken.discard(None)
