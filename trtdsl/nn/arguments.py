"""Checking a layer's constructor, so that a wrong argument is named where it is given."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ..core import dtypes
from ..errors import ArgumentError
from ..graph import SymInt, Tensor
from ..ops.base import Function, bind, refuses

_WORDS = {int: "a whole number", float: "a number", str: "a string", type(None): "None"}
_UNUSED = "p", "dropout", "momentum", "padding_idx", "norm_type"  # they bear only on training
_LEAST = {
    **dict.fromkeys(["in_features", "out_features", "num_embeddings", "embedding_dim", "num_features"], 0),
    **dict.fromkeys(["num_channels", "normalized_shape", "num_parameters", "input_size", "proj_size"], 0),
    **dict.fromkeys(["num_layers", "num_encoder_layers", "num_decoder_layers", "dim_feedforward", "kdim", "vdim"], 0),
    **dict.fromkeys(["hidden_size", "embed_dim", "d_model", "size"], 1),
}


def _options(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _fits(value: Any, annotation: Any) -> bool:
    """Whether a value can stand for this type."""
    if isinstance(annotation, types.UnionType):
        return any(_fits(value, option) for option in _options(annotation))
    if typing.get_origin(annotation) is Sequence:
        return _is_many(value) and all(_fits(item, typing.get_args(annotation)[0]) for item in value)
    if annotation not in (int, float):
        return annotation in (Any, bool) or isinstance(value, annotation)
    if hasattr(value, "shape"):  # numpy's numbers, and tensors of one element
        array = value if isinstance(value, Tensor | np.generic) else dtypes.to_numpy(value)
        return np.prod(array.shape) == 1 and (annotation is float or not dtypes.is_float(array.dtype))
    return hasattr(value, "__index__") or (annotation is float and hasattr(value, "__float__"))


def _described(annotation: Any) -> str:
    options = _options(annotation)
    words = [_WORDS.get(option, "a list of them" if typing.get_origin(option) else "") for option in options]
    return " or ".join(filter(None, words)) or f"a trtdsl {options[0].__name__}"


def _check(owner: str, parameter: inspect.Parameter, value: Any) -> None:
    name, least = parameter.name, _LEAST.get(parameter.name)
    if not _fits(value, parameter.annotation):
        raise ArgumentError(f"{owner}'s {name} must be {_described(parameter.annotation)}, but got {value!r}")
    sizes = value if _is_many(value) else [value]
    if least is not None and any(size < least for size in sizes if not isinstance(size, SymInt | None)):
        raise ArgumentError(f"{owner}'s {name} must be at least {least}, but got {value!r}")


def constructor(*refused: str) -> Callable[[Function], Function]:
    """Holds the arguments of an `__init__` to their annotations, and refuses those named, as `refuses` does."""

    def decorate(init: Function) -> Function:
        signature = inspect.signature(init)

        @functools.wraps(init)
        def checked(self: Any, *args: Any, **kwargs: Any) -> None:
            owner = type(self).__name__
            bound = bind(owner, signature, (self, *args), kwargs)
            for name, value in list(bound.arguments.items())[1:]:
                if signature.parameters[name].annotation is bool:  # as in torch, anything can stand for one
                    bound.arguments[name] = bool(value)
                elif name not in _UNUSED and not isinstance(value, Iterator):  # a look would use one up
                    _check(owner, signature.parameters[name], value)
            init(*bound.args, **bound.kwargs)

        return refuses(*refused)(cast(Function, checked))

    return decorate
