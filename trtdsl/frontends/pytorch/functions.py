"""Which function of ours stands for one of torch's."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from ...compat import linalg, torch_names
from ...core import nesting
from ...graph import Tensor
from ...nn import functional
from . import extras

Function = Callable[..., Any]

_RANDOM = {
    "rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "bernoulli", "multinomial",
    "normal", "poisson", "gumbel_softmax", "uniform_", "normal_", "bernoulli_", "random_", "exponential_", "cauchy_",
    "geometric_", "log_normal_", "kaiming_uniform_", "_standard_gamma", "_sample_dirichlet", "binomial",
}  # fmt: skip
_WRITING_OPERATORS = {
    "__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ifloordiv__", "__imod__",
    "__ipow__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__",
}  # fmt: skip
# What a tensor says of where and how it lies, from the model's device.
PLACEMENT: dict[str, Callable[[Any], Any]] = {
    "device": lambda device: device,
    "is_cuda": lambda device: device.type == "cuda",
    "is_cpu": lambda device: device.type == "cpu",
    "layout": lambda device: torch.strided,
    "is_leaf": lambda device: True,
    **dict.fromkeys(["grad", "grad_fn"], lambda device: None),
    **dict.fromkeys(["is_nested", "is_sparse", "is_quantized", "is_meta", "is_mps", "is_xpu"], lambda device: False),
}


def _accessor(function: Any) -> str | None:
    """For a property, "__get__" or "__set__"."""
    name = getattr(function, "__name__", None)
    return name if name in ("__get__", "__set__") else None


def name_of(function: Any) -> str:
    if _accessor(function):
        return getattr(function.__self__, "__name__", None) or function.__self__.fget.__name__
    return getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__)


def _is_method(function: Any) -> bool:
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    return bool(_accessor(function)) or owner in ("Tensor", "TensorBase") or function in _methods()


@functools.cache
def _methods() -> set[Any]:
    """The operators that torch defines through other functions, whose names they keep."""
    return {value for value in vars(torch.Tensor).values() if inspect.isfunction(value)}


def full_name(function: Any) -> str:
    if _is_method(function):
        return f"Tensor.{name_of(function)}"
    return torch.overrides.resolve_name(function) or name_of(function)


def is_random(name: str, kwargs: dict[str, Any]) -> bool:
    """With a generator of its own, the model has asked for numbers that repeat."""
    in_training = ("dropout" in name or name == "rrelu") and kwargs.get("training") and kwargs.get("p") != 0
    return bool(in_training) or (name in _RANDOM and kwargs.get("generator") is None)


def written(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The tensor that a call writes to, if any."""
    name = name_of(function)
    by_name = name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    if by_name or kwargs.get("inplace") or _accessor(function) == "__set__":
        return args[0] if args else next(iter(kwargs.values()))
    return kwargs.get("out")


def in_torch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call on constants. A table that was made in `x.dtype` may meet a weight of another type, as under autocast."""
    try:
        return function(*args, **kwargs)
    except RuntimeError:
        floats = [x for _, x in nesting.walk((args, kwargs)) if isinstance(x, torch.Tensor) and x.is_floating_point()]
        if len({x.dtype for x in floats}) < 2 or written(function, args, kwargs) is not None:
            raise
    args, kwargs = nesting.mapped(lambda x: x.float() if any(x is y for y in floats) else x, (args, kwargs))
    return function(*args, **kwargs)


@functools.cache
def _namesakes() -> dict[Any, Function]:
    """By identity, since `torch.batch_norm` and `F.batch_norm` take other arguments."""
    pairs = (torch, torch_names), (torch.linalg, linalg), (torch.nn.functional, functional)
    found = ((getattr(theirs, name, None), getattr(ours, name)) for theirs, ours in pairs for name in ours.__all__)
    return {theirs: ours for theirs, ours in found if inspect.isfunction(ours) and inspect.isroutine(theirs)}


def find(function: Any) -> Function | None:
    name, is_method = name_of(function), _is_method(function)
    if _accessor(function) == "__set__":
        return lambda x, value: setattr(x, name, value)
    if extra := extras.find(name if is_method else full_name(function)):
        return _with_out(extra)
    if _accessor(function):
        return (lambda x: getattr(x, name)) if hasattr(Tensor, name) else None
    if function in _namesakes() and not is_method:
        return _with_out(_namesakes()[function])
    if (is_method or getattr(torch, name, None) is function) and hasattr(Tensor, name):
        return _with_out(lambda input, *args, **kwargs: getattr(input, name)(*args, **kwargs))
    return None


def _with_out(function: Function) -> Function:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        kwargs.pop("_stacklevel", None)
        result = function(*args, **kwargs)
        return result if out is None else extras.write_out(out, result)

    return call


def body(function: Any) -> Function | None:
    """A function that torch wrote in Python, past the check that brought it here. Its own calls come here in turn."""
    if not inspect.isfunction(function):
        return None
    checks = {name: lambda *args: False for name in function.__globals__ if "has_torch_function" in name}
    parts = function.__globals__ | checks, function.__name__, function.__defaults__, function.__closure__
    copy = types.FunctionType(function.__code__, *parts)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
