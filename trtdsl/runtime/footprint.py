"""`Footprint`: how many shapes an engine may run before it has to start afresh.

RTX keeps host memory for each shape within a range, from a few MiB to tens, until its contexts are gone.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator

import psutil

MOST_SHAPES = 1024
_SHARE = 1 / 8  # of the machine's memory
_FEWEST = 16


class Footprint:
    def __init__(self, max_graphs: int) -> None:
        self._most = max(MOST_SHAPES, 2 * max_graphs)
        self._fewest = _FEWEST
        self._grown = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Counts what the process gains during a shape's first run."""
        process = _process()
        before = process.memory_info().rss
        yield
        self._grown += process.memory_info().rss - before

    def expect(self, shapes: int) -> None:
        """The caller has asked for so many, whatever they take."""
        self._fewest = max(self._fewest, 2 * shapes)

    def is_full(self, shapes: int, more: int) -> bool:
        """The bound is a count, since memory that is freed and used again no longer shows as a gain."""
        if self._grown > _allowance():
            self._most = min(self._most, shapes)
        return shapes + more > max(self._most, self._fewest)

    def reset(self) -> None:
        self._grown = 0


def return_freed_memory() -> None:
    """glibc keeps what is freed for the thread that allocated it, so each thread would hold a full share of shapes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _allowance() -> float:
    return psutil.virtual_memory().total * _SHARE


_process = functools.cache(psutil.Process)  # CUDA can't be forked, so it stays the same
