"""The exceptions that trtdsl raises, and the way they point at the user's code."""

import contextlib
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NamedTuple

LIBRARIES = {os.path.dirname(__file__) + os.sep}  # the folders whose lines aren't the user's: ours, and then torch's


def _is_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((*LIBRARIES, contextlib.__file__))


class Location(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}, in {self.function}' + (f"\n    {source}" if source else "")


def user_line() -> Location:
    """The innermost line on the call stack that lies outside trtdsl."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_library(frame):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def outside_level() -> int:
    """The `stacklevel` at which the caller's warning points at the user's line."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((n for n, frame in enumerate(frames, 1) if not _is_library(frame)), 1)


class Error(Exception):
    """The base of every failure that a user can cause."""

    module: str = ""
    location: Location | None = None

    def __str__(self) -> str:
        text = super().__str__()
        subject, _, rest = text.partition(" ")
        if self.module.lower().endswith(f"({subject.replace('_', '')})"):  # "stem (Conv2d)" replaces "conv2d"
            text = f"{self.module} {rest}"
        elif self.module:
            text = f"{self.module}: {text}"
        return f"{text}\n{self.location}" if self.location else text

    def locate(self, module: str) -> None:
        """Records the module and the user's line at which this was raised, unless they are known."""
        if self.location is None:
            self.module, self.location = module, user_line()
            for frame, line in traceback.walk_tb(self.__traceback__):
                if not _is_library(frame):
                    self.location = Location(frame.f_code.co_filename, line, frame.f_code.co_name)

    def shortened(self) -> "Error":
        """It with only the user's own frames in its traceback, unless Python runs with `-X dev`."""
        entries, entry = [], self.__traceback__
        while entry and not sys.flags.dev_mode:
            entries += [] if _is_library(entry.tb_frame) else [entry]
            entry = entry.tb_next
        for kept in reversed(entries):
            entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
        return self.with_traceback(entry)


class ArgumentError(Error, ValueError):
    """An argument has a value that makes no sense."""


class ShapeError(Error, ValueError):
    """Shapes don't fit each other, or lie outside the declared range."""


class TraceError(Error):
    """The model does something that a fixed network can't, such as branching on a tensor's value."""


class UnsupportedError(Error, NotImplementedError):
    """trtdsl, this TensorRT or this GPU can't do what was asked."""


class MissingError(UnsupportedError, AttributeError):
    """A name that PyTorch has and trtdsl lacks."""


class CheckpointError(Error):
    """Weights can't be read, don't fit the model, or were never loaded."""


class BuildError(Error):
    """TensorRT refused to build the network."""


class EngineError(Error):
    """A plan can't be saved, loaded or run."""


class DeviceError(Error):
    """There is no usable GPU, or a CUDA call failed."""


class PluginError(Error):
    """A custom node or a plugin can't be defined, compiled or found."""


class CalibrationError(Error):
    """Calibration data or scales are unusable."""


class CheckError(Error):
    """An engine gives other results than the simulator for the user's inputs, or than those stored with it."""


class CheckWarning(UserWarning):
    """A build's check changed the engine, found it wrong on made-up inputs, or couldn't cover it."""


def missing_from(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for names that pasted PyTorch code may ask for."""

    def refuse(name: str) -> Any:
        raise MissingError(f"{module} has no {name!r}; docs/operations.md lists what it has")

    return refuse
