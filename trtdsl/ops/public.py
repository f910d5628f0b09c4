"""What stands between a user's call and an operation, so that a wrong call is a `td.Error` that names its fault."""

import functools
import inspect
from collections.abc import Iterable
from typing import Any, cast

from ..errors import ArgumentError
from ..graph import Tensor
from ..graph.foreign import takes_stand_ins
from .base import Function, as_operand, bind

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}  # torch takes these too


def _tensor(owner: str, name: str, value: Any) -> Tensor:
    try:
        return as_operand(value)
    except ArgumentError as error:
        raise ArgumentError(f"{owner}'s {name}: {error}") from None


def checked(function: Function, name: str | None = None) -> Function:
    """Refuses unknown arguments by name, and makes tensors of what is given for parameters annotated as one."""
    signature = inspect.signature(function)
    owner = name or function.__qualname__.removesuffix(".forward").lstrip("_")
    known = signature.parameters
    tensors = {key: p.annotation is not Tensor for key, p in known.items() if p.annotation in (Tensor, Tensor | None)}
    tensors = {key: optional for key, optional in tensors.items() if known[key].kind != known[key].VAR_POSITIONAL}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs = {_NUMPY_NAMES[k] if _NUMPY_NAMES.get(k) in known else k: value for k, value in kwargs.items()}
        if "out" in kwargs and kwargs["out"] is None:
            del kwargs["out"]
        bound = bind(owner, signature, args, kwargs)
        for key, optional in tensors.items():
            if key in bound.arguments and not (optional and bound.arguments[key] is None):
                bound.arguments[key] = _tensor(owner, key, bound.arguments[key])
        return function(*bound.args, **bound.kwargs)

    return takes_stand_ins(cast(Function, call))


class Ranked:
    """A base for operations that come in 1d, 2d and 3d. Editors see the signature of a method, but not of a closure."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


def ranked(method: Function) -> Function:
    """A method of a `Ranked` as a function, with a name such as "max_pool2d"."""
    function = functools.wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))
    function.__name__ = function.__qualname__ = f"{method.__name__}{cast(Any, method).__self__.rank}d"
    return cast(Function, function)


def publish(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Replaces a module's functions with checked ones, which pickle under that module's name."""
    for name in names:
        if inspect.isfunction(namespace[name]):
            namespace[name] = function = checked(namespace[name], name)
            function.__module__, function.__name__, function.__qualname__ = namespace["__name__"], name, name
