"""Gives `Tensor` its methods and operators."""

import functools
from collections.abc import Callable
from typing import Any

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from . import activations, casts, creation, elementwise, gathering, indexing, linalg, reductions, shapes, slicing, unary
from .base import differ
from .public import checked

_METHODS = {
    activations: "relu sigmoid tanh",
    casts: "to type_as clone detach contiguous",
    creation: "new_full new_zeros new_ones new_tensor triu tril",
    elementwise: "add sub mul div floor_divide remainder fmod pow maximum minimum clamp clamp_min clamp_max lerp "
    "addcmul eq ne lt gt le ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor "
    "bitwise_not masked_fill",
    gathering: "gather scatter index_select take_along_dim",
    linalg: "matmul mm bmm dot outer addmm baddbmm",
    reductions: "sum prod mean amax amin any all var std norm logsumexp argmax argmin max min topk sort argsort "
    "cumsum diff",
    shapes: "reshape reshape_as view view_as permute transpose t movedim flatten unflatten squeeze unsqueeze expand "
    "expand_as swapaxes repeat tile repeat_interleave",
    slicing: "select narrow chunk tensor_split unbind unfold diagonal flip roll",
    unary: "abs neg sign exp exp2 expm1 log log2 log10 log1p sqrt rsqrt square reciprocal erf sin cos tan sinh cosh "
    "asin acos atan atan2 asinh acosh atanh ceil floor round trunc isnan isinf isfinite nan_to_num",
}
_ALIASES = {
    "moveaxis": "movedim", "multiply": "mul", "clip": "clamp", "broadcast_to": "expand",
    "true_divide": "div", "new_empty": "new_zeros", "ndimension": "dim", "nelement": "numel",
}  # fmt: skip
_IN_PLACE = (
    "add sub mul div floor_divide remainder pow clamp clip clamp_min clamp_max masked_fill scatter relu sigmoid tanh "
    "abs neg exp log sqrt rsqrt floor ceil round triu tril addcmul lerp nan_to_num square sin cos sign reciprocal "
    "erf bitwise_and bitwise_or bitwise_xor"
)
_OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide", "mod": "remainder",
    "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_TYPES = {
    "float": dtypes.float32, "half": dtypes.float16, "bfloat16": dtypes.bfloat16, "long": dtypes.int64,
    "int": dtypes.int32, "byte": dtypes.uint8, "char": dtypes.int8, "bool": dtypes.bool_,
}  # fmt: skip


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(x, *args, **kwargs)
        if result.ndim != x.ndim or any(map(differ, result.shape, x.shape)):
            raise ShapeError(f"a result of shape {result.shape} can't be written into a tensor of shape {x.shape}")
        if dtypes.category(result.dtype) > dtypes.category(x.dtype):
            raise ArgumentError(f"a {result.dtype.name} result can't be written into a tensor of {x.dtype.name}")
        return x.write(indexing.as_written(x, result))

    return write


def _reshaping(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return functools.wraps(function)(lambda x, *args, **kwargs: x.become(function(x, *args, **kwargs)))


def _swapped(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, other: function(other, x)


def _equality(function: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda x, other: NotImplemented if other is None or isinstance(other, str) else function(x, other)


def _converter(dtype: Any) -> Callable[..., Tensor]:
    return lambda x: casts.cast(x, dtype)


def _copy(x: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    indexing.setitem(x, ..., src)
    return x


def _fill(x: Tensor, value: Any) -> Tensor:
    return _copy(x, value)


def _initial_value(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Random initialisation. What it fills counts as never loaded."""
    return x.write(creation.randn(x.shape, dtype=x.dtype))


def _split(x: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return slicing.split(x, split_size, dim)


def attach() -> None:
    methods: dict[str, Any] = {name: getattr(ops, name) for ops, names in _METHODS.items() for name in names.split()}
    methods |= {alias: methods.get(name) or getattr(Tensor, name) for alias, name in _ALIASES.items()}
    methods |= {"softmax": activations.tensor_softmax, "log_softmax": activations.tensor_log_softmax}
    methods |= {f"{name}_": _reshaping(methods[name]) for name in ("squeeze", "unsqueeze", "transpose", "t")}
    methods |= {f"{name}_": _in_place(methods[name]) for name in _IN_PLACE.split()}
    methods |= {name: _converter(dtype) for name, dtype in _TYPES.items()}
    for operator, name in _OPERATORS.items():
        methods[f"__{operator}__"], methods[f"__r{operator}__"] = methods[name], _swapped(methods[name])
        methods[f"__i{operator}__"] = methods[f"{name}_"]
    methods |= {f"__{name}__": methods[name] for name in ("lt", "le", "gt", "ge", "neg", "abs", "matmul")}
    methods |= {
        "__eq__": _equality(elementwise.eq),
        "__ne__": _equality(elementwise.ne),
        "__rmatmul__": _swapped(linalg.matmul),
        "__invert__": elementwise.bitwise_not,
        "__pos__": lambda x: x,
        "__getitem__": indexing.getitem,
        "__setitem__": indexing.setitem,
        "T": property(lambda x: shapes.permute(x, range(x.ndim)[::-1])),
        "mT": property(lambda x: shapes.transpose(x, -1, -2)),
        "data": property(lambda x: x, lambda x, value: x.write(creation.tensor(value))),
        "cuda": lambda x, device=None, non_blocking=False: x,
        "cpu": lambda x: x,
        "requires_grad_": lambda x, requires_grad=True: x,
        "type": lambda x, dtype, non_blocking=False: casts.to(x, dtype=dtype),
        "where": lambda x, condition, other: elementwise.where(condition, x, other),
        "split": _split,
        "copy_": _copy,
        "fill_": _fill,
        "zero_": lambda x: _copy(x, 0),
        "normal_": _initial_value,
        "uniform_": _initial_value,
    }
    for name, method in methods.items():
        plain = name.startswith("__") or isinstance(method, property) or name in ("ndimension", "nelement")
        setattr(Tensor, name, method if plain else checked(method, name))
