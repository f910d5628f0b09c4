"""Letting our functions take the tensors that a traced torch module holds."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Translator = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

# Set while a trace has handed torch's stand-ins for our tensors to a model. It calls a function of ours with them.
translator: ContextVar[Translator | None] = ContextVar("translator", default=None)


def takes_stand_ins(function: Function) -> Function:
    """Lets the forward of a torch module call a function of ours."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        translate = translator.get()
        return function(*args, **kwargs) if translate is None else translate(function, args, kwargs)

    return cast(Function, call)
