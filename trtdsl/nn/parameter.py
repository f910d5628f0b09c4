"""`Parameter`: a constant tensor that a checkpoint fills."""

import math
from typing import Any

import numpy as np

from ..core import dtypes
from ..errors import TraceError
from ..graph import Tensor, Value
from ..graph.aliases import Cell
from ..ops.base import as_operand


class Buffer(Tensor):
    """A module's constant. It is part of the state dict if `persistent`."""

    def __init__(self, data: Any, *, persistent: bool = True) -> None:
        tensor = as_operand(data)
        if not tensor.is_constant:
            raise TraceError(f"a {type(self).__name__} must be a constant; create it in __init__")
        self._hold(tensor.value)
        self.persistent = persistent

    def _hold(self, value: Value) -> None:
        self._cell = Cell(value, fixed=True)

    @property
    def loaded(self) -> bool:
        """Whether it has its values, and waits for no checkpoint."""
        return not self._value.unloaded

    def assign(self, array: np.ndarray) -> None:
        """Takes a checkpoint's array. Floats are held as float32, which holds fp16 and bf16 exactly."""
        dtype = dtypes.float32 if self.is_floating_point() else self.dtype
        self._hold(Value.constant(array.astype(dtype, copy=False)))


class Parameter(Buffer):
    """A weight. Made from an array it is loaded; made from `td.zeros` and the like it waits for a checkpoint."""

    _is_weight = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data)
        if isinstance(data, Tensor) and not data.value.given and not _is_parameter(data):
            self._hold(_unloaded(data.value.array))


def _is_parameter(data: Tensor) -> bool:
    """Whether it is one, or the `data` of one."""
    view = data._cell.view
    return isinstance(data, Parameter) or bool(view and view.base.fixed and view.base.value is data.value)


def _unloaded(array: np.ndarray) -> Value:
    value = Value.constant(array)
    value.unloaded = frozenset([value])
    return value


def placeholder(*shape: int, fill: float = 0.0) -> Tensor:
    """A never-loaded tensor that takes no memory."""
    return Tensor(_unloaded(np.broadcast_to(np.float32(fill), shape)))


def weight(*shape: int, fill: float = 0.0) -> Parameter:
    return Parameter(placeholder(*shape, fill=fill))


def random_values(name: str, initial: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Values for `Module.init_random`, scaled so that activations neither vanish nor overflow in a deep model."""
    if initial.dtype.kind in "biu":
        return initial
    noise = np.asarray(generator.standard_normal(initial.shape, np.float32))
    if name.endswith("running_var"):
        return np.asarray(np.exp(0.1 * noise))
    return (
        noise / math.sqrt(initial[0].size) if initial.ndim > 1 and initial.size else np.asarray(initial + 0.1 * noise)
    )
