"""torch's own tensors as our constants, with the memory that they share.

All the tensors on one storage become views of one constant. So after `out = torch.zeros(2, 3)` and `out[0].copy_(x)`,
`out` stands for a tensor of the network, though torch's memory still holds zeros.
"""

from typing import Any

import numpy as np
import torch

from ...core import dtypes
from ...errors import CheckpointError, Error, UnsupportedError
from ...graph import Tensor, Value
from ...ops.base import as_operand
from ...ops.gathering import scatter, take_along
from ...ops.shapes import flatten, reshape


def is_plain(real: torch.Tensor) -> bool:
    """Whether it is dense, holds values, and has a type that we can take."""
    odd = real.is_meta or real.is_quantized or real.is_nested or real.is_complex()
    return real.layout == torch.strided and not odd and torch._C._has_storage(real)


def _key(real: torch.Tensor) -> Any:
    return (real.untyped_storage()._cdata, real.dtype) if is_plain(real) else None


class _Storage:
    def __init__(self, real: torch.Tensor, owned: bool) -> None:
        count = real.untyped_storage().nbytes() // real.element_size()
        self._flat, self._owned = real.detach().as_strided((count,), (1,), 0), owned
        self._known = self._read()
        self._whole = Tensor(self._known)
        self._whole._cell.fixed = owned
        self._views: dict[Any, Tensor] = {}
        self.refusal: Error | None = None

    def _read(self) -> Value:
        """A copy, so that later training leaves the network alone. Weights become float32, as a checkpoint's do."""
        widens = self._owned and self._flat.is_floating_point()
        return as_operand(self._flat.float() if widens else self._flat).value

    @property
    def is_written(self) -> bool:
        """Whether we have written to it, so that torch's memory is out of date."""
        return self._whole._value is not self._known

    def refresh(self) -> None:
        """Takes on what torch has written."""
        if (
            not self._owned
            and not self.is_written
            and (now := self._read()).array.tobytes() != self._known.array.tobytes()
        ):
            self._known = now
            self._whole.write(Tensor(now))

    def view(self, real: torch.Tensor) -> Tensor:
        if self.refusal:
            raise self.refusal
        place = shape, strides, offset = tuple(real.shape), real.stride(), real.storage_offset()
        if place in self._views:
            if self._views[place].value.dims != shape:
                raise UnsupportedError(
                    "a tensor that torch made can't be reshaped in place once an input is written to it"
                )
            return self._views[place]

        def strided(array: np.ndarray) -> np.ndarray:
            return np.lib.stride_tricks.as_strided(array[offset:], shape, [s * array.itemsize for s in strides])

        def places() -> Tensor:
            return as_operand(strided(np.arange(len(self._flat))))

        is_all = real.is_contiguous() and real.numel() == len(self._flat)

        def read(whole: Tensor) -> Tensor:
            return reshape(whole, shape) if is_all else take_along(whole, 0, places())

        def store(whole: Tensor, part: Tensor) -> Tensor:
            return flatten(part) if is_all else scatter(whole, 0, flatten(places()), flatten(part))

        if self.is_written or is_all:
            now = read(Tensor(self._whole.value))
        else:
            bits = self._known.array.view(f"u{self._known.array.itemsize}")  # numpy can't stride bfloat16
            now = Tensor(Value.constant(strided(bits).view(self._known.array.dtype)))
        self._views[place] = now.view_of(self._whole, read, store)
        return self._views[place]


class Constants:
    """The storages that one trace has met. `names` gains each of the model's weights that is used."""

    def __init__(self, names: dict[Value, str]) -> None:
        self._names = names
        self._owned: dict[Any, torch.Tensor] = {}  # which keeps each alive, and so its key unique
        self._named: dict[int, str] = {}
        self._storages: dict[Any, _Storage] = {}

    def own(self, name: str, real: torch.Tensor) -> None:
        """Notes a tensor that the model had before the trace. It is never written."""
        if not torch.nn.parameter.is_lazy(real):
            self._named.setdefault(id(real), name)
            self._owned[_key(real)] = real

    def is_owned(self, real: torch.Tensor) -> bool:
        return is_plain(real) and _key(real) in self._owned

    def storage(self, real: torch.Tensor) -> _Storage | None:
        return self._storages.get(_key(real))

    def is_written(self, real: torch.Tensor) -> bool:
        return bool(self._storages and (storage := self.storage(real)) and storage.is_written)

    def convert(self, real: torch.Tensor) -> Tensor:
        name = self._named.get(id(real), "a tensor")
        if real.is_meta:
            raise CheckpointError(f"{name} is on torch's meta device, and has no values; load the model's weights")
        if not is_plain(real):
            raise UnsupportedError(
                f"{name} is of {real.dtype} and {real.layout}, but a network takes dense, real numbers"
            )
        if storage := self.storage(real):
            storage.refresh()
        else:
            storage = self._storages[_key(real)] = _Storage(real, self.is_owned(real))
        tensor = storage.view(real)
        if id(real) in self._named:
            tensor._is_weight |= isinstance(real, torch.nn.Parameter)
            self._names.setdefault(tensor.value, name)
        return tensor


def to_real(tensor: Tensor, device: Any) -> torch.Tensor:
    return dtypes.to_torch(tensor.numpy().copy()).to(device)
