"""Which TensorRT is loaded, and what it can do. No other module checks a version."""

import functools
import importlib
import importlib.util
import os
from typing import Any

from .errors import UnsupportedError

_MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


def _gpu_present() -> bool:
    from cuda.bindings import driver

    try:
        return not driver.cuInit(0)[0]
    except RuntimeError:  # no driver library
        return False


@functools.cache
def name() -> str:
    """Either "tensorrt" or "rtx". Standard TensorRT needs a GPU even to build, so it is chosen only with one."""
    chosen = os.environ.get("TRTDSL_BACKEND")
    if not chosen:
        return "tensorrt" if importlib.util.find_spec("tensorrt") and _gpu_present() else "rtx"
    if chosen not in _MODULES:
        raise UnsupportedError(f"TRTDSL_BACKEND is {chosen!r}; it must be 'tensorrt' or 'rtx'")
    return chosen


@functools.cache
def _module() -> Any:
    try:
        return importlib.import_module(_MODULES[name()])
    except ImportError as error:
        fix = "tensorrt-rtx" if is_rtx() else "trtdsl's [tensorrt] extra"
        raise UnsupportedError(f"can't import {_MODULES[name()]} ({error}); install {fix}") from None


class _Lazy:
    """Stands for the TensorRT module, which is imported on first use."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        self.__dict__[attribute] = value = getattr(_module(), attribute)
        return value


trt: Any = _Lazy()


def is_rtx() -> bool:
    return name() == "rtx"


def version() -> tuple[int, ...]:
    return tuple(int(part) for part in _module().__version__.split(".")[:4] if part.isdigit())


def release() -> str:
    return f"{'TensorRT-RTX' if is_rtx() else 'TensorRT'} {'.'.join(map(str, version()))}"
