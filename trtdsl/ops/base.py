"""What every operation needs: operands as tensors, axes, and constants that are computed at once."""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ..core import dtypes
from ..core.signature import leaves
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import Graph, SymInt, Tensor, Value, View

Function = TypeVar("Function", bound=Callable[..., Any])


def constant(array: Any, *sources: Tensor) -> Tensor:
    """A constant that was computed from `sources`. It is unloaded if any of them is."""
    array, floats = np.asarray(array), [source.value for source in sources if source.is_floating_point()]
    # An fp16 constant that keeps a fill such as -1e9 in float32 hands that on.
    kept = {x.dtype for x in floats} == {dtypes.float16} and any(x.array.dtype == dtypes.float32 for x in floats)
    value = Value.constant(array, dtypes.float16 if kept and array.dtype == dtypes.float32 else None)
    value.unloaded = frozenset().union(*(source.value.unloaded for source in sources))
    return Tensor(value)


def as_operand(data: Any) -> Tensor:
    """A tensor, dynamic size, number or array as a tensor. Arrays are copied, in types that TensorRT has."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, SymInt):
        return data.tensor()
    if isinstance(data, list | tuple) and network_of(*leaves(data)):
        raise ArgumentError(
            f"expected a tensor, but got a {type(data).__name__} of {len(data)}; pick one or stack them"
        )
    try:
        array = dtypes.to_numpy(data)
    except ValueError as error:
        raise ArgumentError(f"expected a tensor, an array or a number: {error}") from None
    if dtypes.is_float(array.dtype):
        return constant(array.astype(array.dtype if array.itemsize == 2 else np.float32))
    if array.dtype.kind not in "biu":
        raise ArgumentError(f"expected a tensor, an array or a number, but got {type(data).__name__}")
    return constant(array.astype(array.dtype.name if array.dtype.name in _KEPT else np.int64))


_KEPT = ("bool", "int8", "uint8", "int32")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def in_network(network: Graph, x: Tensor) -> Tensor:
    """A traced tensor as it is, or a constant as a layer. An fp32 constant takes the module's precision."""
    return network.constant(x, network.dtype if x.dtype == dtypes.float32 else None) if x.is_constant else x


def network_of(*operands: Any) -> Graph | None:
    """The network of the traced operands, if there are any."""
    found: Graph | None = None
    for operand in operands:
        if isinstance(operand, SymInt):
            found = found or operand.network
        elif isinstance(operand, Tensor) and not operand.is_constant:
            found = found or operand.network
            found.own(operand)
    return found


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are known to be equal, without comparing dynamic ones."""
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


def differ(a: Any, b: Any) -> bool:
    """Whether two sizes are known to differ."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def as_size(size: Any) -> Any:
    if isinstance(size, SymInt):
        return size
    if isinstance(size, numbers.Integral) or (isinstance(size, Tensor) and not size.is_floating_point()):
        return int(size)
    raise ArgumentError(f"a size must be a whole number, but got {size!r}; divide sizes with //, or use math.floor")


def size_list(sizes: Sequence[Any]) -> list[Any]:
    """The sizes of `f(2, 3)` or `f((2, 3))`."""
    return [as_size(size) for size in (sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes)]


def axis_of(x: Tensor, dim: int, extra: int = 0) -> int:
    """`dim` as a non-negative axis of `x`, or of a tensor with `extra` more axes."""
    rank = max(x.ndim + extra, 1)
    if not isinstance(dim, numbers.Integral) or not -rank <= dim < rank:
        raise ShapeError(f"dim {dim!r} is out of range for a tensor of shape {x.shape}")
    return int(dim) % rank


def axes_of(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """One axis, several, or all of them for None."""
    if dim is None:
        return list(range(x.ndim))
    axes = [axis_of(x, d) for d in (dim if isinstance(dim, Sequence) else [dim])]
    if len(set(axes)) != len(axes):
        raise ShapeError(f"dim {dim} names an axis twice")
    return axes if x.ndim else []


def mask_of(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in axes)


def per_axis(value: Any, rank: int, name: str, least: int = 0) -> tuple[int, ...]:
    """An argument such as `stride=2` or `stride=(2, 1)`, with one entry for each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    values = values * rank if len(values) == 1 else values
    if len(values) != rank or not all(isinstance(v, numbers.Integral) and int(v) >= least for v in values):
        raise ArgumentError(f"{name} must be one or {rank} whole numbers of at least {least}, but got {value!r}")
    return tuple(map(int, values))


def choice(name: str, value: Any, allowed: Iterable[Any]) -> None:
    if value not in list(allowed):
        raise UnsupportedError(f"{name}={value!r} is not supported; use {' or '.join(map(repr, allowed))}")


def require_floats(name: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise UnsupportedError(f"{name} takes floats, but got {x.dtype.name}; call .float() first")


def bind(name: str, signature: inspect.Signature, args: Any, kwargs: Any) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = [key for key in kwargs if key not in signature.parameters]
        if unknown and "unexpected keyword" in str(error):
            raise UnsupportedError(f"{name} doesn't support the argument {unknown[0]}") from None
        raise ArgumentError(f"{name} can't take these arguments: {error}") from None


def refuses(*names: str) -> Callable[[Function], Function]:
    """Refuses these arguments, by name, unless they have their defaults. The docs' table reads `refused`."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        owner = function.__qualname__.removesuffix(".__init__")

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            given = bind(owner, signature, args, kwargs).arguments
            for name in names:
                default, value = signature.parameters[name].default, given.get(name)
                items = value if isinstance(value, tuple | list) and default is not None else [value]
                if name in given and any(v is not default and (default is None or v != default) for v in items):
                    raise UnsupportedError(f"{owner} doesn't support {name}={value!r}; leave it at {default!r}")
            return function(*args, **kwargs)

        checked.refused = names  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate


def needs_network(function: Function) -> Function:
    """For operations with no numpy form: a constant first argument is computed in a network of its own."""

    @functools.wraps(function)
    def run(input: Any, *args: Any, **kwargs: Any) -> Any:
        x = as_operand(input)
        if not x.is_constant:
            return function(x, *args, **kwargs)
        if network := network_of(*leaves([args, kwargs])):
            return function(in_network(network, x), *args, **kwargs)
        from ..simulator import Simulator

        scratch = Graph()
        result = function(scratch.constant(x), *args, **kwargs)
        parts = [result] if isinstance(result, Tensor) else result
        arrays = Simulator(View(scratch), [part.raw for part in parts]).run({})
        folded = [constant(dtypes.to_numpy(array)) for array in arrays]
        for tensor in folded:
            tensor.value.unloaded = frozenset(scratch.unloaded)
        return folded[0] if isinstance(result, Tensor) else type(result)(*folded)

    return cast(Function, run)
