"""`Recordings`: an engine's CUDA graphs, and when one more is worth recording."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import cuda
from .binding import Binding
from .layout import Buffer, Layout

_TO_DISPLACE = 4  # times as many calls earn the place of another graph
_MOST_COUNTED = 4096
# Recording takes about as long as copying a GiB, and any copy as long as one of 8 MiB.
_RECORDING, _LEAST_COPY = 2**30, 2**23


class Key(NamedTuple):
    layout: Layout
    lane: int
    placed: tuple[tuple[Buffer, int], ...] = ()  # the caller's own addresses that the graph uses

    def calls_to_earn_a_graph(self) -> int:
        """One on the caller's addresses saves only copies, so it waits until those have cost as much as it will."""
        if self.placed:
            return max(_RECORDING // sum(max(buffer.size, _LEAST_COPY) for buffer, _ in self.placed), 3)
        return 1 if self.layout.is_exact else 2


class Recording(NamedTuple):
    graph: cuda.Handle
    binding: Binding


class Recordings:
    """It keeps those that were used last. Dropping one first calls `wait`, since the GPU may still be running it."""

    def __init__(self, limit: int, wait: Callable[[], object]) -> None:
        self.limit, self._wait = limit, wait
        self._kept: OrderedDict[Key, Recording] = OrderedDict()
        self._calls = Counter[Key]()  # that found no graph

    def __iter__(self) -> Iterator[Key]:
        return iter(self._kept)

    def get(self, key: Key) -> Recording | None:
        if recording := self._kept.get(key):
            self._kept.move_to_end(key)
        return recording

    def is_earned(self, key: Key) -> bool:
        """Counts a call that found no graph."""
        if len(self._calls) >= _MOST_COUNTED:
            self._calls.clear()
        self._calls[key] += 1
        needed = key.calls_to_earn_a_graph() * (_TO_DISPLACE if len(self._kept) >= self.limit else 1)
        return self.limit > 0 and self._calls[key] >= needed

    def add(self, key: Key, recording: Recording) -> None:
        self._calls.pop(key, None)
        if key not in self._kept and len(self._kept) >= self.limit:
            self._wait()
            self._kept.popitem(last=False)
        self._kept[key] = recording

    def drop(self, unwanted: Callable[[Key], bool]) -> None:
        self._wait()
        for key in list(filter(unwanted, self._kept)):
            del self._kept[key]

    def clear(self) -> None:
        self.drop(lambda key: True)
        self._calls.clear()
