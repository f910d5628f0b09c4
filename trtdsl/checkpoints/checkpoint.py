"""The mapping that every reader's result ends up in."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .saved_module import SavedModule


class Checkpoint(Mapping[str, np.ndarray]):
    """Read-only arrays by name, in the dtypes that they were stored in.

    `source` says where they came from, and `entry` where in that source they lay (None for its top level).
    `flat` is true if the source stores no shapes, so that every array has one axis.
    `module` describes the model, if it was saved whole, and `metadata` has the source's other top-level entries.
    """

    module: SavedModule | None = None
    metadata: Mapping[str, Any] = {}

    def __init__(self, arrays: Mapping[str, np.ndarray], source: str, entry: str | None = None, flat: bool = False):
        self._arrays = {key: array.view() for key, array in arrays.items()}
        for array in self._arrays.values():
            array.flags.writeable = False
        self.source = source
        self.entry = entry
        self.flat = flat

    def __getitem__(self, key: str) -> np.ndarray:
        return self._arrays[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        entry = f", entry {self.entry!r}" if self.entry else ""
        return f"<Checkpoint of {len(self)} tensors from {self.source}{entry}>"
