"""Builds in several threads. RTX keeps the GPUs that it builds for in one list for the whole process."""

import contextlib
import threading
from collections.abc import Hashable, Iterator

_changed = threading.Condition()
_running: list[Hashable] = []


@contextlib.contextmanager
def turn(targets: Hashable) -> Iterator[None]:
    """Waits until no build for other targets is running. Those for the same targets run side by side."""
    with _changed:
        _changed.wait_for(lambda: not _running or _running[0] == targets)
        _running.append(targets)
    try:
        yield
    finally:
        with _changed:
            _running.pop()
            _changed.notify_all()
