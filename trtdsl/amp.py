"""The names of `torch.amp`. A network's precision is chosen when tracing, so autocast neither starts nor stops."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from .core import dtypes
from .core.signature import map_structure
from .errors import missing_from

__all__ = ["autocast", "custom_bwd", "custom_fwd"]


class autocast(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """Does nothing, as a context or a decorator. To keep a module's layers in fp32, use `module_precision`."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        super().__init__()


def custom_fwd(fwd: Any = None, *, device_type: str = "cuda", cast_inputs: Any = None) -> Any:
    """A decorator. With `cast_inputs=float32` it widens the float tensors passed in, and otherwise it does nothing."""
    if fwd is None:
        return functools.partial(custom_fwd, cast_inputs=cast_inputs)
    if cast_inputs is None or dtypes.as_dtype(cast_inputs) != dtypes.float32:
        return fwd

    def widen(x: Any) -> Any:
        return x.float() if callable(getattr(x, "is_floating_point", None)) and x.is_floating_point() else x

    @functools.wraps(fwd)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_structure(widen, (args, kwargs))
        return fwd(*args, **kwargs)

    return call


def custom_bwd(bwd: Any = None, *, device_type: str = "cuda") -> Any:
    """A decorator that does nothing: there are no gradients."""
    return custom_bwd if bwd is None else bwd


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Always false, so that a model takes its types from its tensors."""
    return False


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
