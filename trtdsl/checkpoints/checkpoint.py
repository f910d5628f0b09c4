"""The mapping that every reader's result ends up in."""

import copy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ArgumentError, CheckpointError
from .saved_module import SavedModule


class Checkpoint(Mapping[str, np.ndarray]):
    """Read-only arrays by name, in the dtypes that they were stored in.

    `source` says where they came from, and `entry` where in that source they lay (None for its top level).
    `flat` is true if the source stores no shapes, so that every array has one axis.
    `module` describes the model, if it was saved whole, and `metadata` has the source's other top-level entries.
    After `renamed`, `renames` has the new name of each of the source's keys, or None if it was dropped.
    """

    module: SavedModule | None = None
    metadata: Mapping[str, Any] = {}
    renames: Mapping[str, str | None] = {}
    _neighbour: Callable[[str], Path | None] | None = None

    def __init__(self, arrays: Mapping[str, np.ndarray], source: str, entry: str | None = None, flat: bool = False):
        self._arrays = {key: array.view() for key, array in arrays.items()}
        for array in self._arrays.values():
            array.flags.writeable = False
        self.source = source
        self.entry = entry
        self.flat = flat

    def beside(self, name: str) -> Path | None:
        """The file of this name, such as "config.json", in the weights' folder or Hugging Face repository, if any."""
        return self._neighbour(name) if self._neighbour else None

    def renamed(self, rename: Callable[[str], str | None]) -> "Checkpoint":
        """The same checkpoint, with the keys that `rename` returns, and without those for which it returns None."""
        result, names = copy.copy(self), new_names(self, rename)
        result._arrays = {name: self[key] for key, name in names.items()}
        before = self.renames or {key: key for key in self}
        result.renames = {key: None if name is None else names.get(name) for key, name in before.items()}
        return result

    def __getitem__(self, key: str) -> np.ndarray:
        return self._arrays[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        entry = f", entry {self.entry!r}" if self.entry else ""
        return f"<Checkpoint of {len(self)} tensors from {self.source}{entry}>"


def new_names(state: Mapping[str, np.ndarray], rename: Callable[[str], str | None]) -> dict[str, str]:
    """What `rename` makes of each key that it keeps."""
    if not callable(rename):
        raise ArgumentError("rename must be a function of a key; for a dict, pass lambda key: names.get(key, key)")
    origins: dict[str, str] = {}
    for key in state:
        name = rename(key)
        if name is None:
            continue
        if not isinstance(name, str):
            raise ArgumentError(f"rename returned {name!r} for {key!r}; return a name, or None to drop the key")
        if name in origins:
            raise CheckpointError(f"rename turns both {origins[name]!r} and {key!r} into {name!r}; drop one with None")
        origins[name] = key
    return {key: name for name, key in origins.items()}
