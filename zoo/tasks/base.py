"""What every task provides."""

import argparse
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.command import dim

from ..models.spec import ModelSpec


class Sample(NamedTuple):
    name: str
    arrays: tuple[np.ndarray, ...]  # one for each input, without the batch axis
    source: Any = None  # whatever the report needs, such as the picture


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
    extras: tuple[str, ...] = ()  # the options that only some tasks take

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        self.name, self.spec, self.args, self.preprocessing = name, spec, args, spec.preprocessing
        self.found: dict[str, Any] = {}  # the model's options that its checkpoint set
        self.batch = dim("batch", args.batch)
        self.noted: set[str] = set()

    def note(self, text: str) -> None:
        """Says something once, though an input is read several times."""
        if text not in self.noted:
            self.noted.add(text)
            print(f"Note: {text}")

    @abstractmethod
    def inputs(self) -> list[td.Input]: ...

    @abstractmethod
    def read(self, items: Iterable[str]) -> Iterator[Sample]: ...

    @abstractmethod
    def items_in(self, folder: Path) -> Sequence[str]:
        """What to calibrate on."""

    @abstractmethod
    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        """Shows each sample's row of the outputs."""

    def options(self) -> dict[str, Any]:
        """The model's options that the command line sets."""
        return {}

    def adapt_preprocessing(self, source: str, model: nn.Module) -> None:
        """Takes the preprocessing that the loaded weights were trained with."""
        self.preprocessing = self.spec.infer_preprocessing(source, model) or self.spec.preprocessing

    def wrap(self, model: nn.Module) -> nn.Module:
        return model

    def comparable(self, model: nn.Module) -> nn.Module:
        """What --verify checks."""
        return model

    def reference(self, model: nn.Module) -> Callable[[], Any] | None:
        """A function that returns the torch model for --verify. None stands for the fp32 network."""
        return None

    def batches(self, samples: Iterable[Sample]) -> Iterator[tuple[list[Sample], tuple[np.ndarray, ...]]]:
        """Runs of samples of one shape, and their arrays. A batch that would be too small repeats its samples."""
        least, _, most = span(self.batch)
        for _, alike in itertools.groupby(samples, key=lambda sample: sample.arrays[0].shape):
            while group := list(itertools.islice(alike, most)):
                filled = itertools.islice(itertools.cycle(group), max(least, len(group)))
                yield group, tuple(np.stack(arrays) for arrays in zip(*(sample.arrays for sample in filled)))

    def calibration(self, folder: Path) -> Iterator[tuple[np.ndarray, ...]]:
        if not (items := self.items_in(folder)):
            raise td.CalibrationError(f"{folder} holds nothing to calibrate on; fill it with inputs like the real ones")
        return (arrays for _, arrays in self.batches(self.read(items)))

    def results(self, network: Any, items: Iterable[str]) -> Iterator[tuple[Sample, Any]]:
        for group, arrays in self.batches(self.read(items)):
            outputs = network(*arrays)
            for row, sample in enumerate(group):
                result = {k: v[row] for k, v in outputs.items()} if isinstance(outputs, dict) else outputs[row]
                if not all(np.isfinite(v).all() for v in (result.values() if isinstance(result, dict) else [result])):
                    advice = "" if self.args.precision == "fp32" else "; try --precision fp32"
                    raise td.Error(f"the result for {sample.name} holds NaN or infinity{advice}")
                yield sample, result
