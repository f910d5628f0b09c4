"""The models that the families declare, by name."""

import difflib
import importlib

import trtdsl as td

from . import models
from .models.spec import ModelSpec

BY_FAMILY: dict[str, dict[str, ModelSpec]] = {
    family: importlib.import_module(f"{models.__name__}.{family}").MODELS for family in models.FAMILIES
}
_SPECS = {name: spec for specs in BY_FAMILY.values() for name, spec in specs.items()}


def names() -> list[str]:
    """The names that `create` and `load` take."""
    return list(_SPECS)


def find(name: str) -> ModelSpec:
    if name not in _SPECS:
        near = difflib.get_close_matches(str(name).lower(), _SPECS, cutoff=0.4)
        hint = f"did you mean {' or '.join(near)}? " if near else ""
        raise td.ArgumentError(f"the zoo has no model {name!r}; {hint}`python -m zoo` lists them")
    return _SPECS[name]
