"""What every task provides."""

import argparse
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.command import dim

from ..models.spec import ModelSpec
from ..results import Result
from .info import ModelInfo

OnError = Callable[[str, td.Error], Any] | None


@dataclass
class Sample:
    """One input, on its way through a model."""

    result: Result  # which `decode` fills in
    arrays: tuple[np.ndarray, ...] = ()  # one for each input, without the batch axis; none if the GPU makes them
    placement: Any = None
    kind: Any = None  # samples of one kind can share a batch


def span(size: int | td.Dim) -> tuple[int, int, int]:
    """A size's min, opt and max."""
    return (size.min, size.opt, size.max) if isinstance(size, td.Dim) else (size, size, size)


def read_lines(path: str | Path) -> list[str]:
    try:
        text = Path(os.path.expanduser(path)).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise td.ArgumentError(f"can't read {path}: {getattr(error, 'strerror', 'it is no UTF-8 text')}") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


class Base(ABC):
    kind: str  # a Result's `task`
    extras: tuple[str, ...] = ("save_to", "format")  # the options that only some tasks take

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        self.name, self.spec, self.args, self.info, self.preprocessing = name, spec, args, info, info.preprocessing
        self.batch, self.size = dim("batch", args.batch), args.size or self.usual_size()
        self.tell: Callable[[str], Any] = lambda text: print(f"Note: {text}")
        self._noted: set[str] = set()

    def usual_size(self) -> str:
        """The default of --size."""
        return str(self.preprocessing.size)

    def note(self, text: str) -> None:
        """Says something once, though an input is read several times."""
        if text not in self._noted:
            self._noted.add(text)
            self.tell(text)

    @abstractmethod
    def inputs(self) -> list[td.Input]: ...

    @abstractmethod
    def sample(self, source: Any, on_host: bool = True) -> Sample:
        """One input. Unless it is to be prepared `on_host`, it may leave its arrays to the GPU."""

    @abstractmethod
    def samples(self, sources: Any, on_error: OnError = None, on_host: bool = True) -> Iterator[Sample]:
        """Likewise for many. `on_error` is told of each that can't be read."""

    @abstractmethod
    def items_in(self, folder: Path) -> Sequence[str]:
        """What to calibrate on."""

    @abstractmethod
    def decode(self, sample: Sample, outputs: Any) -> None:
        """Fills in a sample's result from its row of the outputs."""

    def describe(self, results: Iterable[Result]) -> Iterator[str]:
        """The text that --run prints."""
        return map(str, results)

    def options(self) -> dict[str, Any]:
        """The model's options that the command line sets."""
        return {}

    def notes(self) -> dict[str, Any]:
        """What a saved engine has to hold for this task to run it."""
        return self.info.notes()

    def restore(self, notes: dict[str, Any]) -> None:  # noqa: B027
        """Takes what `notes` added to the model's info."""

    def wrap(self, model: nn.Module) -> nn.Module:
        return model

    def comparable(self, model: nn.Module) -> nn.Module:
        """What --verify checks."""
        return model

    def groups(self, samples: Iterable[Sample]) -> Iterator[list[Sample]]:
        """Batches of samples. A full one doesn't wait for the next sample, and a failure doesn't cost earlier ones."""
        group: list[Sample] = []
        try:
            for sample in samples:
                if group and sample.kind != group[0].kind:
                    yield group
                    group = []
                group.append(sample)
                if len(group) == span(self.batch)[2]:
                    yield group
                    group = []
        except td.Error:
            if group:
                yield group
            raise
        if group:
            yield group

    def split(self, group: list[Sample]) -> Iterable[list[Sample]]:
        """The batches that give a group's results. There are several if an input is cut into parts."""
        return [group]

    def stacked(self, rows: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        """The inputs for some samples' arrays. A batch that would be too small repeats them."""
        filled = itertools.islice(itertools.cycle(rows), max(span(self.batch)[0], len(rows)))
        return tuple(np.stack(arrays) for arrays in zip(*filled))

    def batches(self, sources: Any) -> Iterator[tuple[np.ndarray, ...]]:
        return (self.stacked([sample.arrays for sample in group]) for group in self.groups(self.samples(sources)))

    def calibration(self, folder: Path) -> Iterator[tuple[np.ndarray, ...]]:
        if not (items := self.items_in(folder)):
            raise td.CalibrationError(f"{folder} holds nothing to calibrate on; fill it with inputs like the real ones")
        return self.batches(items)
