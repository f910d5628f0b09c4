"""`Tensor`: a handle on a network's ITensor, or on a constant array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from .. import dtypes
from ..dtypes import DType
from ..errors import ArgumentError, MissingError, ShapeError, TraceError
from .sizes import Size, SymInt

if TYPE_CHECKING:
    from .graph import Graph


class Value:
    """What a tensor holds at one moment. It never changes; an in-place write gives the tensor a new Value."""

    array: Any = None  # a constant's numbers
    network: Any = None  # None for a constant
    like: Any = None  # an ITensor of the same shape
    unloaded: frozenset[Value] = frozenset()  # the never-loaded parameters that a constant comes from
    given = False  # whether a constant is the user's data, and not an initial value such as zeros
    used = False  # whether a layer reads it
    source: Value | None = None  # what it was converted from, without the user asking
    producer: Any = None  # the weighted layer that it comes straight out of
    emit: Callable[[], Any] | None = None  # makes the ITensor on first use

    def __init__(self, dims: tuple[int, ...], dtype: DType) -> None:
        self.dims, self.dtype = dims, dtype
        self.derived: dict[Any, Value] = {}  # conversions already emitted
        self._raw: Any = None

    @classmethod
    def constant(cls, array: np.ndarray) -> Value:
        value = cls(array.shape, array.dtype)
        value.array = array
        return value

    @classmethod
    def traced(cls, network: Graph, raw: Any) -> Value:
        value = cls(tuple(raw.shape), dtypes.from_trt(raw.dtype))
        value.network, value.like, value._raw = network, raw, raw
        return value

    def converted(self, dtype: DType, emit: Callable[[], Any]) -> Value:
        """This value in another type, emitted only if something reads it in that type."""
        value = Value(self.dims, dtype)
        value.network, value.like, value.source, value.emit = self.network, self.like, self, emit
        return value

    def __deepcopy__(self, memo: Any) -> Value:
        """Copies of a module share their arrays, but each has its own never-loaded parameters."""
        if self not in self.unloaded:
            return self
        twin = Value.constant(self.array)
        twin.unloaded = frozenset([twin])
        return twin

    @property
    def raw(self) -> Any:
        if self.emit:
            self._raw, self.emit = self.emit(), None
        self.used = True
        return self._raw

    @functools.cached_property
    def shape(self) -> Size:
        return Size(size if size >= 0 else SymInt("size", self, axis) for axis, size in enumerate(self.dims))

    @functools.cached_property
    def shape_raw(self) -> Any:
        return self.network.emit("shape", self.like).raw


class Tensor:
    """A tensor in a network, or a constant. It has most of `torch.Tensor`'s methods, which `trtdsl.ops` attaches.

    Operations on constants alone are computed at once. A constant joins a network when it meets one of its tensors.
    """

    __array_ufunc__ = None  # makes `array + tensor` come to us
    device = "cuda"
    is_cuda = True
    requires_grad = False

    def __init__(self, value: Value) -> None:
        if not isinstance(value, Value):
            raise ArgumentError("make a constant with td.tensor(data), and wrap an ITensor with x.network.wrap(raw)")
        self._value = value
        self._writes = [0]  # shared between views of what torch would keep in one storage
        self._seen = 0
        self._view: tuple[Tensor, Any, int] | None = None

    @property
    def value(self) -> Value:
        if self._seen != self._writes[0]:
            raise TraceError(
                "this tensor shares its memory, in PyTorch, with a view that was since written in place; "
                "a network has no views, so write `x = x + y` or `x[index] = y`, or .clone() the view first"
            )
        return self._value

    def write(self, result: Tensor) -> Self:
        """Takes on the result of an in-place operation. Other views become unusable, since they would be wrong."""
        self._value = result.value
        self._seen = self._writes[0] = self._writes[0] + 1
        return self

    def view_of(self, base: Tensor, key: Any = None) -> Self:
        """Marks this new tensor as one that torch would return as a view of `base`."""
        self._writes, self._seen, self._view = base._writes, base._seen, (base, key, base._seen)
        return self

    def accept(self, view: Any, key: Any) -> None:
        """Lets `x[key] += y` finish: the only write since `x[key]` is the one that is about to be stored."""
        base, taken, seen = getattr(view, "_view", None) or (None, None, None)
        if base is self and taken is key and seen == self._seen and view._seen == seen + 1 == self._writes[0]:
            self._seen = view._seen

    @property
    def network(self) -> Graph:
        if self._value.network is None:
            raise TraceError("a constant belongs to no network; use x.network.constant(it) with a traced tensor x")
        return self._value.network

    @property
    def raw(self) -> Any:
        """The real ITensor, for `x.network.raw.add_*` calls."""
        return self.network and self.value.raw

    @property
    def is_constant(self) -> bool:
        return self._value.network is None

    @property
    def shape(self) -> Size:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._value.dims)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        if dim is not None and not -self.ndim <= dim < self.ndim:
            raise ShapeError(f"dim {dim} is out of range for a tensor of shape {self.shape}")
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        return dtypes.is_float(self.dtype)

    def _numbers(self, use: str) -> np.ndarray:
        if not self.is_constant:
            raise TraceError(
                f"{use} needs a tensor's values, but forward runs only once, before there are any; "
                "use td.where(condition, a, b) to choose by value, or return the tensor as an output"
            )
        if self.value.unloaded:
            raise TraceError(f"{use} needs the values of a parameter that was never loaded")
        return self.value.array

    def _number(self, use: str) -> Any:
        array = self._numbers(use)
        if array.size != 1:
            raise ShapeError(f"{use} needs one element, but got a tensor of shape {self.shape}")
        return array.item()

    def numpy(self) -> np.ndarray:
        array = self._numbers("numpy()").view()
        array.flags.writeable = False  # networks may hold the same buffer
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def tolist(self) -> Any:
        return self._numbers("tolist()").tolist()

    def item(self) -> Any:
        return self._number("item()")

    def __bool__(self) -> bool:
        return bool(self._number("`if tensor:`"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __len__(self) -> int:
        return int(self.size(0))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape}, {self.dtype.name})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __neg__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = __add__
        __eq__: Any
        __ne__: Any
    else:

        def __getattr__(self, name: str) -> NoReturn:
            raise MissingError(f"trtdsl's Tensor has no {name!r}; docs/operations.md lists what it has")
