"""What a torch model holds in place of our tensors and dynamic sizes."""

import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import torch
from torch._subclasses import FakeTensor

from ...errors import Error, TraceError, UnsupportedError
from ...graph import SymInt
from ...graph.sizes import Undecided
from ...ops.spectral import Complex

current: ContextVar[Any] = ContextVar("session", default=None)

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")


def _session() -> Any:
    if (session := current.get()) is None:
        raise TraceError("this tensor has no values: it stood for an input's in td.trace, and in that thread alone")
    return session


def _dtype(tensor: Any) -> torch.dtype:
    return torch.complex64 if isinstance(tensor, Complex) else getattr(torch, tensor.dtype.name)


class StandIn(FakeTensor):
    """A tensor of ours that passes for torch's. Libraries know not to ask a FakeTensor for its values."""

    tensor: Any
    layout, is_mkldnn = torch.strided, False  # FakeTensor's properties would ask its mode
    refusal: Error | None = None  # what any use of it raises

    def __new__(cls, tensor: Any) -> "StandIn":
        dims = [size if isinstance(size, int) else 1 for size in tensor.shape]
        # TorchScript and C++ ask for sizes behind our back. They must not get a made-up one.
        policy = None if all(isinstance(size, int) for size in tensor.shape) else "sizes"
        dtype = _dtype(tensor)
        self = torch.Tensor._make_wrapper_subclass(cls, dims, dtype=dtype, dispatch_sizes_strides_policy=policy)
        self.tensor = tensor
        return self

    def __init__(self, tensor: Any) -> None:
        """FakeTensor's own would want a mode."""

    @property
    def device(self) -> Any:
        return _session().device

    @property
    def dtype(self) -> torch.dtype:
        return _dtype(self.tensor)

    @property
    def raw(self) -> Any:
        return self.tensor.raw

    @property
    def network(self) -> Any:
        return self.tensor.network

    def tolist(self) -> Any:
        return self.tensor.tolist()

    def __repr__(self) -> str:
        return repr(self.tensor)

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _session().__torch_function__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.dim.default:  # torch's argument parser asks
            return args[0].tensor.ndim
        _refuse_native(function)


def _refuse_native(function: Any) -> NoReturn:
    raise UnsupportedError(
        f"{function} was called from TorchScript or C++, which can't be traced; "
        "use the Python function that it came from, or put a td.CustomNode in its place"
    )


class SizeStandIn(torch.SymInt):
    """A dynamic size that torch's functions accept."""

    def __init__(self, size: SymInt) -> None:
        self.size = size

    @property
    def node(self) -> NoReturn:
        _refuse_native(f"a function of the dynamic size {self}")

    def __repr__(self) -> str:
        return repr(self.size)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return self.size.__index__()

    __int__ = __index__

    def __float__(self) -> float:
        return float(self.size)

    def __hash__(self) -> int:
        """`size in {224, 256}` mustn't just be false. A miss is harmless only in a cache, and we know of one."""
        caller = sys._getframe(1)
        is_cache = (caller.f_globals.get("__name__"), caller.f_code.co_name) == (
            "transformers.pytorch_utils",
            "wrapper",
        )
        return id(self) if is_cache else hash(self.__index__())

    def __deepcopy__(self, memo: Any) -> "SizeStandIn":
        return self


def _method(name: str) -> Callable[..., Any]:
    def ours(x: Any, *others: Any) -> Any:
        if isinstance(x, SymInt) and name in ("__eq__", "__ne__"):
            return x._decide(getattr(operator, name), "==" if name == "__eq__" else "!=", others[0], between=True)
        return getattr(x, name)(*others)

    def call(*args: Any) -> Any:
        session = _session()
        try:
            return session.translate(ours, args, {}, wrap=True)
        except Undecided as doubt:
            return session.guesses.answer(doubt)

    return call


# Straight to ours, since torch's operators turn `h / 2 + 1` into calls that forget that it is a fraction of a size.
for _name in [*_BINARY, *(f"r{name}" for name in _BINARY), *_COMPARISONS, *_ROUNDINGS, "neg", "pos", "abs", "divmod"]:
    setattr(SizeStandIn, f"__{_name}__", _method(f"__{_name}__"))
    setattr(StandIn, f"__{_name}__", _method(f"__{_name}__"))
for _name in _BINARY:
    setattr(StandIn, f"__i{_name}__", _method(f"__i{_name}__"))
