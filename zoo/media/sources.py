"""From whatever holds images to a stream of frames, which threads decode ahead of their use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image

import trtdsl as td

from . import pictures, video

T = TypeVar("T")
_WORKERS = min(os.cpu_count() or 1, 8)
_FRAMES_AHEAD = 4


class Frame(NamedTuple):
    name: str
    pixels: np.ndarray  # uint8 (height, width, channels), in RGB
    number: int | None = None  # in a video
    time: float | None = None


def is_video(path: str) -> bool:
    return Path(path).suffix.lower() in video.SUFFIXES


def files(path: str) -> list[str]:
    """The images and videos in a folder, at any depth. Any other path stands for itself."""
    if not (folder := Path(os.path.expanduser(path))).is_dir():
        return [path]
    if not (found := pictures.in_folder(folder, video.SUFFIXES)):
        raise td.ArgumentError(f"the folder {path} holds no images or videos")
    return found


@dataclass
class Reader(Generic[T]):
    """Reads inputs, and gives what `prepare` makes of each frame."""

    open: Callable[[str], np.ndarray]  # reads an image's file
    prepare: Callable[[Frame], T]
    channels: int = 3  # of the model
    bgr: bool = False
    keeps: bool = False  # whether frames are still in use when the next is asked for

    def one(self, source: Any) -> T:
        """An image: a path, a Pillow image or an array."""
        if not isinstance(source, str | os.PathLike):
            return self.prepare(Frame("array", self._pixels(source, "the array")))
        if is_video(path := os.fspath(source)) or os.path.isdir(os.path.expanduser(path)):
            raise td.ArgumentError(f"{path} is a video or a folder; `for result in predictor.map(...)` reads those")
        return self._picture(path)

    def _picture(self, path: str) -> T:
        return self.prepare(Frame(path, self.open(path)))

    def many(self, sources: Any, on_error: Callable[[str, td.Error], Any] | None = None) -> Iterator[T]:
        """An image, a video, a folder, a batch of arrays, or an iterable of any of these."""
        is_single = isinstance(sources, str | os.PathLike) or getattr(sources, "ndim", 4) != 4
        sources = [sources] if is_single or not isinstance(sources, Iterable) else sources
        pending: deque[tuple[str, Future[T]]] = deque()
        is_live = not isinstance(sources, Sequence | np.ndarray)  # so it may refill the array that it gave

        def attempt(name: str, produce: Callable[[], Iterable[T]]) -> Iterator[T]:
            try:
                yield from produce()
            except td.Error as error:
                if on_error is None:
                    raise
                on_error(name, error)

        def finish(left: int = 0) -> Iterator[T]:
            while len(pending) > left:
                name, future = pending.popleft()
                yield from attempt(name, lambda: [future.result()])  # noqa: B023

        def in_path(source: str) -> Iterator[T]:
            try:
                paths = files(source)
            except td.Error:
                yield from finish()
                raise
            for path in paths:
                if is_video(path):
                    yield from finish()
                    yield from attempt(path, lambda: self._video(path))  # noqa: B023
                else:
                    pending.append((path, pool.submit(self._picture, path)))
                    yield from finish(2 * _WORKERS)

        def in_array(name: str, source: Any) -> Iterator[T]:
            pixels = self._pixels(source, name)
            yield self.prepare(Frame(name, pixels.copy() if is_live and self.keeps else pixels))

        pool = ThreadPoolExecutor(_WORKERS, "zoo-pictures")
        try:
            for index, source in enumerate(sources):
                if isinstance(source, str | os.PathLike):
                    yield from attempt(os.fspath(source), lambda: in_path(os.fspath(source)))  # noqa: B023
                else:
                    yield from finish()
                    yield from attempt(f"array {index}", lambda: in_array(f"array {index}", source))  # noqa: B023
            yield from finish()
        finally:
            pool.shutdown(cancel_futures=True)

    def _video(self, path: str) -> Iterator[T]:
        with video.Reader(path) as reader, ThreadPoolExecutor(1, "zoo-video") as pool:
            frames = (self.prepare(Frame(path, rgb, number, time)) for number, (rgb, time) in enumerate(reader))
            ahead = deque(pool.submit(next, frames, None) for _ in range(_FRAMES_AHEAD))
            while (frame := ahead.popleft().result()) is not None:
                ahead.append(pool.submit(next, frames, None))
                yield frame

    def _pixels(self, source: Any, name: str) -> np.ndarray:
        if isinstance(source, Image.Image):
            return np.asarray(pictures.as_shown(source))
        if hasattr(source, "__cuda_array_interface__"):
            raise td.ArgumentError(f"{name} is on the GPU; copy it to the host, or pass it to predictor.engine")
        pixels = np.asarray(source) if hasattr(source, "__array__") else None
        depths = (1, 3, 4) if self.channels in (1, 3) else (self.channels,)
        is_picture = pixels is not None and pixels.dtype == np.uint8 and pixels.size and pixels.ndim in (2, 3)
        if pixels is None or not is_picture or np.atleast_3d(pixels).shape[2] not in depths:
            got = f"a {type(source).__name__}" if pixels is None else f"{pixels.dtype} {pixels.shape}"
            raise td.ArgumentError(
                f"{name} must be an image: uint8 (height, width, {self.channels}), a Pillow image or a path, "
                f"but it is {got}"
            )
        if self.channels not in (1, 3):
            return pixels
        if (depth := np.atleast_3d(pixels).shape[2]) == 1:
            return np.atleast_3d(pixels).repeat(3, 2)
        if depth == 4:
            pixels = np.asarray(pictures.as_shown(Image.fromarray(pixels)))
        return pixels[..., ::-1] if self.bgr else pixels
