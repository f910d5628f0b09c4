"""`Tensor`: a handle on a network's ITensor, or on a constant array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from typing_extensions import Self

from ..core import dtypes
from ..core.element_type import ElementType, element_type
from ..cuda import torch_shims
from ..errors import ArgumentError, MissingError, ShapeError, TraceError, outside_level
from .aliases import Alias, Cell
from .printing import show_values
from .sizes import Size
from .value import Value

if TYPE_CHECKING:
    from ..ops.methods import Methods
    from .graph import Graph
else:
    Methods = object  # `ops` imports this module, and then copies the methods onto Tensor


class _ForeignCall(TraceError, TypeError):
    """As a TypeError, it lets `torch_tensor * x` go on to our operator."""


def _from_arguments(args: tuple[Any, ...]) -> Value:
    """`torch.Tensor(2, 3)` is uninitialised, and `torch.Tensor([1, 2])` holds data."""
    try:
        if len(args) == 1 and not isinstance(args[0], int | np.integer | Size):
            value = Value.constant(dtypes.to_numpy(args[0]).astype(np.float32))
            value.given = True
            return value
        return Value.constant(np.broadcast_to(np.float32(0), args[0] if len(args) == 1 else args or 0))
    except (TypeError, ValueError):
        raise ArgumentError("Tensor takes sizes or numbers; wrap an ITensor with x.network.wrap(raw)") from None


class Tensor(Methods):
    """A tensor in a network, or a constant. It has most of `torch.Tensor`'s methods.

    Operations on constants alone are computed at once. A constant joins a network when it meets one of its tensors.
    """

    __array_ufunc__ = None  # makes `array + tensor` come to us
    device = torch_shims.device("cuda")
    is_cuda = True
    requires_grad = False
    _is_weight = False  # a parameter, which has the network's precision even where it is only moved

    def __init__(self, *args: Any) -> None:
        self._cell = Cell(args[0] if len(args) == 1 and isinstance(args[0], Value) else _from_arguments(args))

    @property
    def _value(self) -> Value:
        """The last value, which tells the shape even if a write has outdated it."""
        return self._cell.value

    @property
    def value(self) -> Value:
        """What the tensor holds now. It raises if a write to an alias has made that unknown."""
        return self._cell.current()

    def write(self, result: Tensor) -> Self:
        """Takes on the result of an in-place operation."""
        self._cell.write(result.value)
        return self

    def view_of(
        self,
        base: Tensor,
        read: Callable[[Tensor], Tensor] | None = None,
        store: Callable[[Tensor, Tensor], Tensor] | None = None,
        key: Any = None,
    ) -> Tensor:
        """This tensor as torch's view of `base`: it is `read(base)`, and `store(base, it)` is the written base.

        Without these functions, a write to one of the two makes the other unusable.
        """
        view = Alias(
            base._cell,
            (lambda whole: read(Tensor(whole)).value) if read else None,
            (lambda whole, part: store(Tensor(whole), Tensor(part)).value) if store else None,
            key,
        )
        result = Tensor(self.value)
        result._cell = Cell(self.value, view)
        return result

    def is_view(self, base: Tensor, key: Any) -> bool:
        """Whether this is `base[key]`."""
        view = self._cell.view
        return view is not None and view.base is base._cell and key is not None and view.key is key

    def become(self, view: Tensor) -> Self:
        """Turns into a view of what it was, as `unsqueeze_` does."""
        self._cell = view._cell
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Outside a trace, torch can copy a constant, which is how a torch model loads our state dicts."""
        if function.__name__ == "copy_" and not isinstance(args[0], Tensor):
            return function(args[0], dtypes.to_torch(args[1].numpy()), *args[2:], **kwargs or {})
        raise _ForeignCall(f"torch's own {function.__name__} takes a trtdsl tensor only within td.trace")

    @property
    def network(self) -> Graph:
        """The network that computes this tensor. A constant has none, and raises."""
        if self._value.network is None:
            raise TraceError("a constant belongs to no network; use x.network.constant(it) with a traced tensor x")
        return self._value.network

    @property
    def raw(self) -> Any:
        """The real ITensor, for `x.network.raw.add_*` calls."""
        return self.network and self.value.raw

    @property
    def is_constant(self) -> bool:
        """Whether its values are known now, since it depends on no input."""
        return self._value.network is None

    @property
    def shape(self) -> Size:
        """The size of each axis: an int, or a `SymInt` where it is dynamic."""
        return self._value.shape

    @property
    def dtype(self) -> ElementType:
        """The element type, such as `td.float32`. It serves as a numpy dtype, and has torch's `is_floating_point`."""
        return element_type(self._value.dtype)

    @property
    def __numpy_dtype__(self) -> np.dtype[Any]:
        """For `np.result_type(x)`, which wants a dtype of numpy's own."""
        return self.dtype.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.dims)

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis. A dynamic size is a `SymInt`."""
        if dim is not None and not -self.ndim <= dim < self.ndim:
            raise ShapeError(f"dim {dim} is out of range for a tensor of shape {self.shape}")
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        """The number of elements. It is a `SymInt` if an axis is dynamic."""
        return self.shape.numel()

    ndimension, nelement = dim, numel

    def is_floating_point(self) -> bool:
        """Whether the elements are floats."""
        return self.dtype.is_floating_point

    def _numbers(self, use: str) -> np.ndarray:
        if not self.is_constant:
            raise TraceError(
                f"{use} needs a tensor's values, but forward runs only once, before there are any; "
                "use td.where(condition, a, b) to choose by value, or return the tensor as an output"
            )
        if self.value.unloaded:
            raise TraceError(f"{use} needs the values of a parameter that was never loaded")
        with np.errstate(over="ignore"):
            return self.value.array.astype(self.dtype, copy=False)

    def _number(self, use: str) -> Any:
        array = self._numbers(use)
        if array.size != 1:
            raise ShapeError(f"{use} needs one element, but got a tensor of shape {self.shape}")
        return array.item()

    def numpy(self) -> np.ndarray:
        """A constant's values, as a read-only array. A tensor that depends on an input has none, and raises."""
        array = self._numbers("numpy()").view()
        array.flags.writeable = False  # networks may hold the same buffer
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def tolist(self) -> Any:
        """A constant's values, as nested lists. A tensor that depends on an input has none, and raises."""
        return self._numbers("tolist()").tolist()

    def item(self) -> Any:
        """A constant's one element, as a number. A tensor that depends on an input has none, and raises."""
        return self._number("item()")

    def __bool__(self) -> bool:
        return bool(self._number("`if tensor:`"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __index__(self) -> int:
        if self.is_floating_point():
            raise ArgumentError(f"an index must be an integer, but got {self.dtype.name}")
        return int(self)

    def __len__(self) -> int:
        return int(self.size(0))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        name = type(self).__name__
        brief = f"{name}({self.shape}, {self.dtype.name}"
        # Our own messages quote wrong arguments, whatever they are, and must stay short.
        if not self.is_constant or outside_level() > 2:
            return f"{brief})"
        try:
            values = show_values(self.numpy())
        except TraceError:
            return f"{brief}, {'never loaded' if self._value.unloaded else 'outdated by a write'})"
        return f"Parameter containing:\n{values}" if name == "Parameter" else values

    if not TYPE_CHECKING:  # or a checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            raise MissingError(f"trtdsl's Tensor has no {name!r}; docs/operations.md lists what it has")


def disjoint(views: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Notes that views of one base don't overlap, so that a write to one costs the others nothing."""
    cells = [view._cell for view in views]
    for cell in cells:
        if cell.view:
            cell.view.disjoint = cells
    return tuple(views)
