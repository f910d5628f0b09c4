"""A layer's weight that follows the tensors it is computed from."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...checkpoints import formulas
from ...errors import ArgumentError, ShapeError, TraceError
from ...graph import Tensor, Value
from ...graph.aliases import Cell
from ..convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ..module import Module
from ..parameter import Buffer, Parameter, placeholder, weight

M = TypeVar("M", bound=Module)
Formula = Callable[..., np.ndarray]


class Computed(Tensor):
    """A constant that isn't in the state dict. As in torch, a write to it is lost, since it is computed again."""

    _is_weight = True

    def __init__(self, formula: Formula, places: Sequence[tuple[Module, str]], dims: tuple[int, ...]) -> None:
        self._formula, self._places, self._dims = formula, tuple(places), dims
        self._last: tuple[list[Value], Value] | None = None

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        # Not getattr: a trace that watches the module would read this tensor again.
        parts = [object.__getattribute__(owner, name) for owner, name in self._places]
        if not all(isinstance(part, Tensor) and part.is_constant for part in parts):
            raise TraceError(f"{' and '.join(name for _, name in self._places)} must be constants")
        values = [part.value for part in parts]
        if unloaded := frozenset[Value]().union(*(value.unloaded for value in values)):
            result = placeholder(*self._dims).value
            result.unloaded = unloaded
        elif self._last and all(map(operator.is_, values, self._last[0])):
            result = self._last[1]
        else:
            result = Value.constant(self._formula(*(value.array for value in values)))
            result.given = True
            self._last = values, result
        return Cell(result, fixed=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}


def _parameter(module: Module, name: str, user: str) -> Parameter:
    if not isinstance(module, Module):
        raise ArgumentError(
            f"{user} takes a trtdsl Module, but got a {type(module).__module__}.{type(module).__name__}"
        )
    found = vars(module).get(name)
    if isinstance(found, Computed):
        raise ArgumentError(f"{type(module).__name__}'s {name} is reparametrised already; remove that before {user}")
    if not isinstance(found, Parameter):
        raise ArgumentError(f"{user} needs a parameter, but {type(module).__name__} has none named {name!r}")
    return found


def _axis(tensor: Tensor, dim: int, user: str) -> int:
    if not isinstance(dim, int) or not -tensor.ndim <= dim < tensor.ndim:
        raise ShapeError(f"{user}'s dim {dim!r} is out of range for a tensor of shape {tensor.shape}")
    return dim % tensor.ndim


def weight_norm_parts(module: Module, name: str, dim: int | None) -> tuple[Formula, list[Buffer]]:
    """The formula, and its g and v."""
    old, shape = _parameter(module, name, "weight_norm"), tuple[int, ...]()
    if dim is not None and dim != -1:  # torch takes -1 for None
        axis = _axis(old, dim, "weight_norm")
        shape = tuple(size if index == axis else 1 for index, size in enumerate(old.shape))
    if not old.loaded:
        return formulas.weight_norm, [weight(*shape, fill=1), weight(*old.shape)]
    return formulas.weight_norm, list(map(Parameter, formulas.lengths_and_directions(old.numpy(), shape)))


def spectral_norm_parts(module: Module, name: str, dim: int | None) -> tuple[Formula, list[Buffer]]:
    """The formula, and its original, u and v."""
    old = _parameter(module, name, "spectral_norm")
    if old.ndim < 2:
        raise ShapeError(f"spectral_norm needs two axes or more, but {name} has the shape {old.shape}")
    transposed = isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d)
    axis = _axis(old, int(transposed) if dim is None else dim, "spectral_norm")
    vectors: list[Any] = [placeholder(size, fill=1) for size in (old.shape[axis], old.numel() // old.shape[axis])]
    if old.loaded:
        left, _, right = np.linalg.svd(formulas.as_matrix(old.numpy(), axis), full_matrices=False)
        vectors = [left[:, 0], right[0]]
    return functools.partial(formulas.spectral_norm, axis=axis), [old, *map(Buffer, vectors)]


def reparametrise(
    module: M, name: str, formula: Formula, parts: Sequence[Buffer], places: Sequence[tuple[Module, str]]
) -> M:
    """Puts each part in its place, and what they give in the parameter's."""
    for (owner, key), part in zip(places, parts):
        setattr(owner, key, part)
    setattr(module, name, Computed(formula, places, getattr(module, name).value.dims))
    return module


def freeze(module: Module, name: str) -> None:
    """Makes a parameter of a computed weight."""
    parameter = Parameter(getattr(module, name))
    delattr(module, name)  # so that its key comes last, as in torch
    setattr(module, name, parameter)
