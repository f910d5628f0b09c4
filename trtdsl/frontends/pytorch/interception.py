"""Seeing the calls of torch's modules and scripted functions in one thread.

torch's global hooks get no keywords, and a hook on each module would change the model. So `__call__` of both classes
is wrapped while any trace runs. In every other thread it only passes the call on. So does the `len` that the models'
source files get meanwhile, since Python's own can't return a dynamic size.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .stand_ins import StandIn, current

_lock = threading.Lock()
_sessions: list[Any] = []
_originals: dict[Any, Any] = {}
_namespaces: list[dict[str, Any]] = []


def _len(value: Any, /) -> Any:
    return value.size(0) if isinstance(value, StandIn) else len(value)


def allow_len(module: Any) -> None:
    """Lets the source files of a module's classes take `len(x)` of a dynamic batch."""
    with _lock:
        for kind in type(module).__mro__:
            namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {"len": None})
            if (
                "len" not in namespace
                and not kind.__module__.startswith("torch.")
                and issubclass(kind, torch.nn.Module)
            ):
                namespace["len"] = _len
                _namespaces.append(namespace)


def _wrapper(original: Any) -> Any:
    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (session := current.get()) is not None:
            if isinstance(self, torch.nn.Module):
                return session.call(self, args, kwargs)
            if source := getattr(self, "_torchdynamo_inline", None):
                return source(*args, **kwargs)
        return original(self, *args, **kwargs)

    return call


@contextlib.contextmanager
def intercepted(session: Any) -> Iterator[None]:
    with _lock:
        for kind in () if _sessions else (torch.nn.Module, torch.jit.ScriptFunction):
            _originals[kind] = vars(kind)["__call__"]
            kind.__call__ = _wrapper(kind.__call__)
        _sessions.append(session)
    token = current.set(session)
    try:
        yield
    finally:
        current.reset(token)
        with _lock:
            _sessions.remove(session)
            for kind, original in () if _sessions else _originals.items():
                kind.__call__ = original
            while _namespaces and not _sessions:
                del _namespaces.pop()["len"]
