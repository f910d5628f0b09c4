"""Loading checkpoints whose keys upstream has spelt in more than one way."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Self

import trtdsl as td
from trtdsl import nn


class Respelling(nn.Module):
    """A model that rewrites a checkpoint's keys as it loads them."""

    spellings: ClassVar[dict[str, str | None]] = {}  # from a pattern to its replacement; None drops the key

    def respell(self, key: str | None) -> str | None:
        for pattern, replacement in self.spellings.items():
            if key is not None and re.search(pattern, key):
                key = None if replacement is None else re.sub(pattern, replacement, key)
        return key

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        return super().load(source, entry=entry, rename=lambda key: self.respell(rename(key) if rename else key))

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> Any:
        arrays = td.read_checkpoint(state_dict).items()
        return super().load_state_dict({name: array for key, array in arrays if (name := self.respell(key))}, strict)
