"""The parts of `torch` that steer autograd, devices and compilers. Models mention them, and a network needs none."""

import contextlib
import types
from typing import Any, Final

from ..core import dtypes
from ..errors import ArgumentError, missing_from
from ..graph import Tensor


class no_grad(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """Does nothing, as a context or a decorator: there are no gradients."""

    def __new__(cls, mode: Any = True) -> Any:
        return mode if callable(mode) else super().__new__(cls)  # `@torch.no_grad` needs no brackets

    def __init__(self, mode: Any = True) -> None:
        super().__init__()


class device(str):
    """A device's name. TensorRT places every tensor itself."""

    def __new__(cls, type: Any, index: int | None = None) -> "device":
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        return self.partition(":")[0]


def namespace(name: str, **members: Any) -> Any:
    module = types.ModuleType(f"trtdsl.{name}")
    vars(module).update(members, __getattr__=missing_from(module.__name__))
    return module


def _unchanged(function: Any = None, **options: Any) -> Any:
    """A decorator, with or without brackets."""
    return _unchanged if function is None or isinstance(function, bool) else function


def _never() -> bool:
    return False


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def get_default_dtype() -> dtypes.DType:
    return dtypes.float32


jit = namespace(
    "jit",
    Final=Final,
    is_scripting=_never,
    is_tracing=_never,
    annotate=lambda the_type, the_value: the_value,
    **dict.fromkeys(("script", "script_if_tracing", "ignore", "unused", "export"), _unchanged),
)
fx = namespace("fx", wrap=_unchanged)
contiguous_format, channels_last, preserve_format = "contiguous_format", "channels_last", "preserve_format"
