"""Carries an exception out of a plugin, whose callbacks TensorRT lets return only an error code."""

import contextlib
import threading
from collections.abc import Iterator

_pending = threading.local()


@contextlib.contextmanager
def recorded() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _pending.error = error
        raise


def raise_pending() -> None:
    """Raises what a plugin raised on this thread, if it did."""
    if error := vars(_pending).pop("error", None):
        raise error
