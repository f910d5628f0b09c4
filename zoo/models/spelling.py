"""Loading checkpoints whose keys upstream has spelt in more than one way."""

import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

import trtdsl as td
from trtdsl import nn


def count(state: Mapping[str, np.ndarray], pattern: str) -> int:
    """How many different things the pattern matches in the keys, such as numbered layers."""
    return len({found[0] for key in state if (found := re.search(pattern, key))})


def stored(state: Mapping[str, np.ndarray], key: str) -> np.ndarray | None:
    """The array under a key, whatever prefix leads it."""
    return next((state[name] for name in state if f".{name}".endswith(f".{key}")), None)


class Respelling(nn.Module):
    """A model that rewrites a checkpoint's keys as it loads them."""

    spellings: ClassVar[dict[str, str | None]] = {}  # from a pattern to its replacement; None drops the key

    def respell(self, key: str | None) -> str | None:
        for pattern, replacement in self.spellings.items():
            if key is not None and re.search(pattern, key):
                key = None if replacement is None else re.sub(pattern, replacement, key)
        return key

    def respelt(self, state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: array for key, array in state.items() if (name := self.respell(key))}

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        return super().load(source, entry=entry, rename=lambda key: self.respell(rename(key) if rename else key))

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> Any:
        return super().load_state_dict(self.respelt(td.read_checkpoint(state_dict)), strict)
