"""The progress bar of --run and --evaluate, and their report of bad files."""

import sys
from collections.abc import Iterable, Iterator

from rich import progress
from rich.console import Console

import trtdsl as td

from ..results import Result


class Progress:
    """The bar shows in a terminal. `total` is None where a video doesn't declare its length."""

    def __init__(self, total: int | None) -> None:
        self.total, self.failures = total, 0

    def report(self, name: str, error: td.Error) -> None:
        self.failures += 1
        print(f"Skipped: {error}", file=sys.stderr)

    def follow(self, results: Iterable[Result]) -> Iterator[Result]:
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        is_hidden, shares_terminal = self.total == 1 or not sys.stderr.isatty(), sys.stdout.isatty()
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, disable=is_hidden, redirect_stdout=shares_terminal
        ) as bar:
            task = bar.add_task("", total=self.total)
            for done, result in enumerate(results, 1):
                bar.update(task, completed=done + self.failures)
                yield result
