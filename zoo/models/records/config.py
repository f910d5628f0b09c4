"""A config of transformers or timm, and how a family reads it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

import trtdsl as td

from ..blocks import ACTIVATIONS


@dataclass(frozen=True)
class Config:
    """The settings that a library recorded with a checkpoint. `where` names their place, for errors."""

    library: str  # "transformers" or "timm"
    fields: Mapping[str, Any]
    where: str
    checkpoint: Any

    def get(self, field: str, default: Any = None) -> Any:
        value = self.fields.get(field)
        return default if value is None else list(value) if isinstance(value, tuple) else value

    def within(self, field: str) -> "Config":
        """The settings under a field, which in a live model are an object."""
        value = self.get(field, {})
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        return Config(self.library, fields, f"{field} in {self.where}", self.checkpoint)

    def beside(self, name: str) -> "Config | None":
        """The settings in another of the checkpoint's files. Those of a list are its items, by their indices."""
        if not (path := self.checkpoint.beside(name)):
            return None
        fields = read_json(path)
        fields = {str(index): item for index, item in enumerate(fields)} if isinstance(fields, list) else fields
        if not isinstance(fields, dict):
            raise td.CheckpointError(f"{path} holds no settings; download or save it again")
        return Config(self.library, fields, f"the {name} of {self.checkpoint.source}", self.checkpoint)

    def options(self, **fields: tuple[str, Any]) -> dict[str, Any]:
        """From each option's field and default: the options that have another value, which must be of its type."""
        found = {}
        for option, (field, default) in fields.items():
            value = self.get(field, default)
            if type(value) is not type(default) or (type(value) in (int, float) and not value > 0):
                self.refuse(field, f"needs a value like {default!r}")
            if option.endswith("activation") and value not in ACTIVATIONS:
                self.refuse(field, "has no such activation")
            if value != default:
                found[option] = value
        return found

    def require(self, **fields: Any) -> None:
        """Refuses any other value of these fields."""
        for field, value in fields.items():
            if self.get(field, value) != value:
                self.refuse(field, f"has {value!r}")

    def refuse(self, field: str, ours: str) -> NoReturn:
        raise td.CheckpointError(
            f"{self.where} has {field}={self.get(field)!r}, but the zoo's model {ours}. "
            f"To build it as it is, load it with {self.library} and pass that model to td.trace"
        )


@dataclass(frozen=True)
class Reader:
    """How a family reads the configs of transformers' models of `model_type`."""

    model_type: str
    # What the weights tell of the config's fields. None if their keys aren't transformers'.
    sizes: Callable[[Mapping[str, np.ndarray]], dict[str, Any] | None]
    options: Callable[[Config], dict[str, Any]]  # the model's options; it refuses what they can't express


def read_json(path: Any) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise td.CheckpointError(
            f"can't read {path} ({error}), which may describe the model; mend it, or move it away from the weights"
        ) from None
