"""Running a build with a progress bar, so that Ctrl-C cancels it."""

import concurrent.futures
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from ..backend import trt

T = TypeVar("T")


def supervise(config: Any, work: Callable[[], T], show: bool | None) -> T:
    """`work()` in a thread of its own, since Python can't take an interrupt while TensorRT holds the main one.

    With `show=None`, the bar appears in a terminal or a notebook.
    """
    bar, cancelled = _bar() if _is_shown(show) else None, threading.Event()
    tasks: dict[str, Any] = {}

    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            if bar:
                tasks[phase_name] = bar.add_task(phase_name, total=num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            if bar and phase_name in tasks:
                bar.update(tasks[phase_name], completed=step + 1)
            return not cancelled.is_set()

        def phase_finish(self, phase_name: str) -> None:
            if bar and phase_name in tasks:
                bar.remove_task(tasks.pop(phase_name))

    config.progress_monitor = Monitor()
    with concurrent.futures.ThreadPoolExecutor(1, "trtdsl-build") as pool:
        try:
            if bar:
                bar.start()
            pool.submit(int).result()  # interrupted while it starts its thread, a pool wouldn't wait for the work
            future = pool.submit(work)
            while not future.done():  # a wait with no timeout can't be interrupted everywhere
                concurrent.futures.wait([future], 0.1)
            return future.result()
        finally:
            cancelled.set()
            if bar:
                bar.stop()


def counted(items: Collection[T], description: str, show: bool | None) -> Iterator[T]:
    """The items, with a bar that counts them."""
    if _is_shown(show) and items:
        with _bar() as bar:
            yield from bar.track(items, description=description)
    else:
        yield from items


def _is_shown(show: bool | None) -> bool:
    return (sys.stderr.isatty() or "ipykernel" in sys.modules) if show is None else show


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    return progress.Progress(*columns, console=Console(stderr=True), transient=True)
