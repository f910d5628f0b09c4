"""Readers of one word, whose columns each give a character or a blank."""

import argparse
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn
from trtdsl.frames import Placement

from ..models.crnn import FRENCH, OLD_FRENCH
from ..models.spec import ModelSpec
from .base import Sample, span
from .images import ImageTask, softmax
from .info import ModelInfo
from .text_detection import fitted

HOW = (
    "--labels FILE, with one character a line or all on one line, in the order of training and without the blank "
    "(in Python, labels=list(vocab))"
)


class Task(ImageTask):
    kind = "read"
    extras = tuple(extra for extra in ImageTask.extras if extra != "evaluate")

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        if isinstance(args.labels, str | os.PathLike):  # again, since a space may be a character
            lines = list(filter(None, Path(args.labels).expanduser().read_text("utf-8-sig").split("\n")))
            self.labels = list(lines[0]) if len(lines) == 1 else lines
        for label in self.labels or ():
            if not isinstance(label, str) or len(label) != 1:
                raise td.ArgumentError(f"the label {label!r} isn't one character; give the alphabet as {HOW}")

    def inputs(self) -> list[td.Input]:
        height = int(self.usual_size().partition("x")[0])
        if self.height != height or span(self.width)[0] < 4:
            raise td.ArgumentError(
                f"{self.name} takes a height of {height} and a width of 4 or more, as in --size {self.usual_size()}, "
                f"but got --size {self.size}"
            )
        return super().inputs()

    def wrap(self, model: nn.Module) -> nn.Module:
        if self.args.run:
            self.class_names()  # so that a missing alphabet costs no build
        return super().wrap(model)

    def notes(self) -> dict[str, Any]:
        self.class_names()
        return super().notes()

    def class_names(self, count: int | None = None) -> Sequence[str]:
        """The alphabet, which is all the classes but the last."""
        count = (count or self.info.num_classes or 1) - 1
        if self.labels is not None and len(self.labels) != count:
            raise td.ArgumentError(
                f"the labels are {len(self.labels)} characters, but the model has {count}; use {HOW}"
            )
        usual = OLD_FRENCH if count == len(OLD_FRENCH) else FRENCH
        if len(alphabet := self.labels or self.info.names or usual) != count:
            raise td.ArgumentError(f"the weights don't say which {count} characters they read; give them as {HOW}")
        return alphabet

    def placement(self, width: int, height: int) -> Placement:
        """At the top left of black. A dynamic width grows in steps of `opt`, so that words can share batches."""
        (_, opt, most), rows = span(self.width), span(self.height)[1]
        size = min(most, opt * -(-width * rows // (height * opt))), rows
        if width * rows > 2 * most * height:
            self.note(
                f"a text that is over {2 * most / rows:g} times as wide as high is shrunk, and may be misread; "
                f"cut it into words, or build with --size {rows}x{opt}:{opt}:{4 * most}"
            )
        return Placement(size, fitted(width, height, *size), (0, 0), self.preprocessing.interpolation, fill=0)

    def decode(self, sample: Sample, outputs: Any) -> None:
        """The best class of each column, without repeats and blanks. The confidence is that of the least sure."""
        alphabet, chances = self.class_names(outputs.shape[1]), softmax(np.asarray(outputs, np.float32))
        if not (self.labels or self.info.names or self.args.random_weights):
            self.note(f"the alphabet is taken to be docTR's French one of {len(alphabet)}; give another as {HOW}")
        path = (label for label, _ in itertools.groupby(chances.argmax(1)))
        sample.result.text = "".join(alphabet[label] for label in path if label < len(alphabet))
        sample.result.scores = chances.max(1).min(keepdims=True)
