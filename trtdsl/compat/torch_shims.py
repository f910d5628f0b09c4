"""The parts of `torch` that steer autograd, devices and compilers. Models mention them, and a network needs none."""

import contextlib
from typing import Any

from ..core import dtypes
from ..core.element_type import ElementType, element_type
from ..cuda.torch_shims import device as device
from ..errors import ArgumentError
from ..graph import Tensor


class no_grad(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """Does nothing, as a context or a decorator: there are no gradients."""

    def __new__(cls, mode: Any = True) -> Any:
        return mode if callable(mode) else super().__new__(cls)  # `@torch.no_grad` needs no brackets

    def __init__(self, mode: Any = True) -> None:
        super().__init__()


def unchanged(function: Any = None, **options: Any) -> Any:
    """A decorator that does nothing, with or without brackets."""
    return unchanged if function is None or isinstance(function, bool) else function


def _assert(condition: Any, message: str) -> None:
    """Raises `ArgumentError` if `condition` is false when tracing. It can't test a traced tensor's values."""
    if not condition:
        raise ArgumentError(message)


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a trtdsl tensor. torch's own are not."""
    return isinstance(obj, Tensor)


def get_default_dtype() -> ElementType:
    """Always float32. The network's precision is chosen when tracing."""
    return element_type(dtypes.float32)


contiguous_format, channels_last, preserve_format = "contiguous_format", "channels_last", "preserve_format"
