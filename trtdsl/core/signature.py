"""What a network takes and returns: `Dim`, `Input`, and the checks that simulator and engine share."""

import contextlib
import functools
import inspect
import numbers
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..errors import ArgumentError, ShapeError
from . import dtypes, nesting
from .dtypes import DType

_CONTAINERS = frozenset([list, tuple, dict])


def _is_size(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def show(shape: Iterable[Any]) -> str:
    """A shape as Python prints a tuple, with names unquoted."""
    sizes = [str(size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


@dataclass(frozen=True, init=False)
class Dim:
    """A dynamic size, from `min` to `max`. Kernels are chosen for `opt`, which defaults to `max`.

    Axes that share a Dim are always equal.
    """

    name: str
    min: int
    opt: int
    max: int

    def __init__(self, name: str, min: int = 1, opt: int | None = None, max: int | None = None) -> None:
        opt = max if opt is None else opt
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"a Dim's first argument is its name, but got {name!r}")
        sizes: tuple[Any, ...] = (min, opt, max)
        if not all(map(_is_size, sizes)) or not sizes[0] <= sizes[1] <= sizes[2] < 2**31:
            raise ShapeError(f"Dim {name!r} needs whole numbers with min <= opt <= max, but got {min}, {opt}, {max}")
        self.__dict__.update(name=name, min=int(sizes[0]), opt=int(sizes[1]), max=int(sizes[2]))

    def __str__(self) -> str:
        return self.name

    def _refuse(self, *other: Any) -> NoReturn:
        raise ArgumentError(
            f"the Dim {self.name!r} only declares a range, and does no arithmetic; give the other axis a Dim of its "
            "own, and in forward compute with the sizes in x.shape"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _refuse
    __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


class Output(NamedTuple):
    """An output. Its dynamic sizes are names such as "batch"."""

    name: str
    shape: tuple[int | str, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name} {show(self.shape)}"


UNBOUNDED = 2**31 - 1  # the `max` of an ONNX axis whose range nobody has declared


@dataclass(frozen=True, init=False)
class Input:
    """An input as the caller passes it, whatever the network's precision. Sizes are ints or Dims."""

    name: str
    shape: tuple[int | Dim, ...]
    dtype: DType

    def __init__(self, name: str, shape: Sequence[int | Dim], dtype: Any = "float32") -> None:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"an Input's first argument is its name, but got {name!r}")
        if not isinstance(shape, Sequence) or not all(isinstance(size, Dim) or _is_size(size) for size in shape):
            raise ShapeError(
                f"input {name!r} has the shape {shape!r}; give a tuple of sizes, "
                "with td.Dim(name, min=..., opt=..., max=...) for a dynamic one"
            )
        if len(shape) > 8:
            raise ShapeError(f"input {name!r} has {len(shape)} axes, but TensorRT allows 8")
        sizes = tuple(size if isinstance(size, Dim) else int(size) for size in shape)
        self.__dict__.update(name=name, shape=sizes, dtype=dtypes.as_dtype(dtype))

    def __str__(self) -> str:
        ranges = [f"{d} in {d.min}..{d.max}" for d in dims_of([self]) if d.max != UNBOUNDED]
        return f"{self.name}: {self.dtype.name} {', '.join([show(self.shape), *ranges])}"

    def at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """The shape when the Dims have these sizes."""
        return tuple(sizes[size.name] if isinstance(size, Dim) else size for size in self.shape)


def dims_of(inputs: Iterable[Input]) -> list[Dim]:
    return list(dict.fromkeys(size for spec in inputs for size in spec.shape if isinstance(size, Dim)))


def corner(dims: Iterable[Dim], which: str) -> dict[str, int]:
    """Every Dim at its "min", "opt" or "max"."""
    return {dim.name: getattr(dim, which) for dim in dims}


def with_ranges(inputs: Sequence[Input], dims: Iterable[Dim]) -> list[Input]:
    """The inputs with these Dims in place of those of the same names."""
    new = {dim.name: dim for dim in dims}
    return [
        Input(spec.name, [new.get(s.name, s) if isinstance(s, Dim) else s for s in spec.shape], spec.dtype)
        for spec in inputs
    ]


def bind(inputs: Sequence[Input], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    """A call's arguments in the order of the inputs. They may be nested as they were for `td.trace`."""
    if len(args) == len(inputs) and not kwargs and _CONTAINERS.isdisjoint(map(type, args)):
        return args
    names = [spec.name for spec in inputs]
    args, kwargs = nesting.flat_call(names, args, kwargs)
    if len(args) > len(names) or sorted(kwargs) != sorted(names[len(args) :]):
        given = f"{len(args)} by position" + (f" and {', '.join(kwargs)} by name" if kwargs else "")
        raise ArgumentError(f"the inputs are {', '.join(names) or 'none'}, but got {given}")
    return [*args, *(kwargs[name] for name in names[len(args) :])]


def bind_inputs(function: Callable[..., Any], inputs: Mapping[str, Any]) -> inspect.BoundArguments:
    """A model's arguments: by name if each input is named after a parameter and none is missing, or else in order."""
    signature = inspect.signature(function)
    named = {name for name, p in signature.parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if named.issuperset(inputs):
        with contextlib.suppress(TypeError):
            return signature.bind(**inputs)
    try:
        return signature.bind(*inputs.values())
    except TypeError as error:
        raise ArgumentError(f"the model can't be called with {len(inputs)} inputs: {error}") from None


def check_shapes(inputs: Sequence[Input], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The size of each Dim in these shapes, which must fit the inputs."""
    sizes: dict[str, int] = {}
    for spec, shape in zip(inputs, shapes):
        fits = (d.min <= n <= d.max if isinstance(d, Dim) else d == n for d, n in zip(spec.shape, shape))
        if len(shape) != len(spec.shape) or not all(fits):
            raise ShapeError(f"input {spec.name!r} got the shape {show(shape)}, but is declared as {spec}")
        for dim, size in zip(spec.shape, shape):
            if isinstance(dim, Dim) and sizes.setdefault(dim.name, size) != size:
                raise ShapeError(
                    f"input {spec.name!r} of shape {show(shape)} has {dim} = {size}, "
                    f"but an earlier axis has {dim} = {sizes[dim.name]}"
                )
    return sizes


def check_dtype(spec: Input, dtype: DType) -> None:
    """Floats convert to floats and integers to integers. Anything else is probably a missed preprocessing step."""
    have, want = dtypes.category(dtype), dtypes.category(spec.dtype)
    if not (dtype.kind in "biu" or have == 2) or (have != want and (have, want) != (0, 1)):
        raise ArgumentError(f"input {spec.name!r} takes {spec.dtype.name}, but got {dtype.name}; convert it first")


def host_array(spec: Input, value: Any) -> np.ndarray:
    """A host value as an array of the input's type."""
    try:
        array = dtypes.to_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:  # the last two are DLPack's
        raise ArgumentError(f"input {spec.name!r} can't be read as an array: {error}") from None
    if array.dtype == spec.dtype:
        return array
    check_dtype(spec, array.dtype)
    converted = array.astype(spec.dtype)
    if not dtypes.is_float(spec.dtype) and not np.array_equal(converted, array):
        raise ArgumentError(f"input {spec.name!r} holds values that don't fit its type, {spec.dtype.name}")
    return converted


def host_inputs(inputs: Sequence[Input], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[np.ndarray]:
    """A call's arguments as arrays that fit the inputs."""
    arrays = [host_array(spec, value) for spec, value in zip(inputs, bind(inputs, args, kwargs))]
    check_shapes(inputs, [array.shape for array in arrays])
    return arrays


def is_example(value: Any) -> bool:
    """Whether it is an array of some library, which may stand for an Input."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, Input | np.generic | type)


def split_batch(batch: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """An item of a stream of batches as a call's arguments: one array, a tuple or list of them, or a dict by name."""
    if isinstance(batch, Mapping):
        return (), batch
    return (batch if isinstance(batch, tuple | list) else (batch,)), {}


def map_structure(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to the leaves of nested tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: map_structure(function, item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_structure(function, item) for item in value))
    if isinstance(value, tuple | list):
        items = [map_structure(function, item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_structure(found.append, value)
    return found


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    """A class that pickles by its fields, since it has no name to be imported by."""
    body = {"__reduce__": lambda self: (_make_named_tuple, (fields, tuple(self))), "__slots__": ()}
    return type("Outputs", (namedtuple("Outputs", fields),), body)


def _make_named_tuple(fields: tuple[str, ...], items: Iterable[Any]) -> Any:
    return _named_tuple(fields)(*items)


def disassemble(form: Any, given: Any, where: str = "out") -> dict[str, Any]:
    """The leaves of something in the outputs' form, by the outputs' names. Any part may be None or left out."""
    if given is None or isinstance(form, str):
        return {} if given is None else {form: given}
    kind, keys, forms = form or ("None", [], [])
    if kind == "dict" and isinstance(given, Mapping) and set(given) <= set(keys):
        parts = [(key, forms[keys.index(key)], item) for key, item in given.items()]
    elif kind in ("tuple", "list") and isinstance(given, tuple | list) and len(given) == len(forms):
        parts = list(zip(range(len(forms)), forms, given))
    else:
        wanted = {"None": "None", "dict": f"a dict with keys among {keys}"}.get(kind, f"a {kind} of {len(forms)}")
        raise ArgumentError(f"{where} has the form of the result, so it must be {wanted}")
    return {name: x for key, part, item in parts for name, x in disassemble(part, item, f"{where}[{key!r}]").items()}


def assemble(form: Any, values: Mapping[str, Any]) -> Any:
    """Outputs in the form that the model returned.

    A form is JSON: an output's name, null, or `[kind, keys, forms]` with kind "tuple", "list" or "dict".
    """
    if form is None or isinstance(form, str):
        return None if form is None else values[form]
    kind, keys, forms = form
    items = [assemble(item, values) for item in forms]
    if kind == "dict":
        return dict(zip(keys, items))
    return items if kind == "list" else _make_named_tuple(tuple(keys), items) if keys else tuple(items)
