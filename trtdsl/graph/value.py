"""`Value`: what a tensor holds at one moment."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.datatypes import from_trt
from ..core.dtypes import DType
from .sizes import Size, SymInt

if TYPE_CHECKING:
    from .graph import Graph


class Value:
    """What a tensor holds at one moment. It never changes; an in-place write gives the tensor a new Value."""

    array: Any = None  # a constant's numbers. They stay float32 in an fp16 constant that can't hold them
    network: Graph | None = None  # None for a constant
    unloaded: frozenset[Value] = frozenset()  # the never-loaded parameters that a constant comes from
    given = False  # whether a constant is the user's data, and not an initial value such as zeros
    source: Value | None = None  # what it was converted from, without the user asking
    emit: Callable[[], Any] | None = None  # makes the ITensor on first use

    def __init__(self, dims: tuple[int, ...], dtype: DType) -> None:
        self.dims, self.dtype = dims, dtype
        self.derived: dict[Any, Value] = {}  # conversions already emitted
        self._raw: Any = None

    @classmethod
    def constant(cls, array: np.ndarray, dtype: DType | None = None) -> Value:
        value = cls(array.shape, array.dtype if dtype is None else dtype)
        value.array = array
        return value

    @classmethod
    def traced(cls, network: Graph, raw: Any) -> Value:
        value = cls(tuple(raw.shape), from_trt(raw.dtype))
        value.network, value._raw = network, raw
        return value

    def converted(self, dtype: DType, emit: Callable[[], Any]) -> Value:
        """This value in another type, emitted only if something reads it in that type."""
        value = Value(self.dims, dtype)
        value.network, value.source, value.emit = self.network, self, emit
        return value

    def __deepcopy__(self, memo: Any) -> Value:
        """Copies of a module share their arrays, but each has its own never-loaded parameters."""
        if self not in self.unloaded:
            return self
        twin = Value.constant(self.array, self.dtype)
        twin.unloaded = frozenset([twin])
        return twin

    @property
    def raw(self) -> Any:
        if self.emit:
            self._raw, self.emit = self.emit(), None
        return self.network and self.network.latest(self._raw)

    @property
    def unconverted(self) -> Value:
        return self.source.unconverted if self.source else self

    @property
    def like(self) -> Any:
        """The ITensor from before any conversion of ours. Unlike `raw`, it never adds a layer."""
        return self.unconverted.raw

    @functools.cached_property
    def shape(self) -> Size:
        return Size(size if size >= 0 else SymInt("size", self, axis) for axis, size in enumerate(self.dims))

    @functools.cached_property
    def shape_raw(self) -> Any:
        return self.network and self.network.emit("shape", self.like).raw
