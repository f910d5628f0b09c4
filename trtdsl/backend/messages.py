"""TensorRT's one logger. Errors are kept for our exceptions; the rest goes to Python's `logging`."""

import functools
import logging
import re
import threading
from collections import deque
from typing import Any

from . import trt

_log = logging.getLogger("trtdsl.tensorrt")
_log.addHandler(logging.NullHandler())
_LEVELS = {"WARNING": logging.WARNING, "INFO": logging.INFO, "VERBOSE": logging.DEBUG}
_SOURCE_REFERENCE = re.compile(r" In \S+ at /\S+:\d+")


class _Errors(threading.local):
    def __init__(self) -> None:
        self.recent: deque[str] = deque(maxlen=8)


_errors = _Errors()


@functools.cache
def logger() -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            level = _LEVELS.get(severity.name, logging.ERROR)
            _log.log(level, "%s", message)
            # With no driver, TensorRT follows every error with one about the driver.
            if level == logging.ERROR and not (_errors.recent and "catchCudaError" in message):
                _errors.recent.append(_SOURCE_REFERENCE.sub("", message))

    return Logger()


def take_errors() -> str:
    """What TensorRT has reported on this thread since the last call."""
    text = "\n".join(dict.fromkeys(_errors.recent))
    _errors.recent.clear()
    return text
