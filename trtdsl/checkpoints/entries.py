"""Finding the state dict among everything else that a training run saves."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import CheckpointError
from .report import some

_TRAINING_STATE = re.compile(r"optimizer|^optims?$|(^|_)(rng|random)_states?$", re.IGNORECASE)
_USUAL_NAME = re.compile(r"(^|[._])(state_dict|model|ema|net|module|params|weights)$")


def choose_entry(tree: Any, entry: str | None, source: str) -> tuple[str | None, dict[str, Any]]:
    """The dotted name of the state dict that was asked for, or of the only one, and its tensors."""
    if callable(getattr(tree, "state_dict", None)):
        tree = tree.state_dict()
    found = _state_dicts(tree, "", set())
    if entry is None:
        if not found and isinstance(tree, Mapping) and not tree:
            return None, {}  # the state of a model without weights
        if not found:
            raise CheckpointError(f"{source} holds no model weights; save the model's state_dict()")
        names = _likely(found)
    elif entry in found and (entry in _likely(found) or not _under(found, entry)):
        names = [entry]
    else:
        names = _likely(_under(found, entry))
    if len(names) > 1:
        raise CheckpointError(
            f"{source} holds several state dicts: {some(names)}. Choose one, as in entry={names[0]!r}"
        )
    if names:
        return names[0] or None, found[names[0]]
    # Formats without nesting spell an entry as a prefix of the keys.
    keys = {f"{name}.{key}".lstrip("."): tensor for name, state in found.items() for key, tensor in state.items()}
    if tensors := {key.removeprefix(f"{entry}."): tensor for key, tensor in _under(keys, entry).items()}:
        return entry, tensors
    named = [name for name in found if name]
    fix = f"choose from {some(named)}" if named else "leave entry out"
    raise CheckpointError(f"{source} has no weights under entry={entry!r}; {fix}")


def _under(values: dict[str, Any], entry: str | None) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name.startswith(f"{entry}.")}


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__array__") and getattr(getattr(value, "dtype", None), "kind", "f") not in "OSU"


def _state_dicts(value: Any, name: str, visited: set[int]) -> dict[str, dict[str, Any]]:
    """Every mapping that directly holds named tensors, by its dotted name."""
    identity = id(value)
    if identity in visited:
        return {}
    items: dict[Any, Any]
    if isinstance(value, list | tuple):
        items = dict(enumerate(value))
    elif isinstance(value, Mapping):
        items = dict(value)
    elif callable(getattr(value, "state_dict", None)) and not isinstance(value, type):
        return _state_dicts(value.state_dict(), name, {*visited, identity})
    else:
        return {}
    if "param_groups" in items:  # an optimizer, under whatever name
        return {}
    visited.add(identity)
    tensors = {key: item for key, item in items.items() if isinstance(key, str) and _is_tensor(item)}
    found = {name: tensors} if tensors else {}
    for key, item in items.items():
        if not _TRAINING_STATE.search(str(key)):
            found |= _state_dicts(item, f"{name}.{key}" if name else str(key), visited)
    if found:  # it may be saved under a second name as well
        visited.remove(identity)
    return found


def _likely(found: dict[str, dict[str, Any]]) -> list[str]:
    """The names that look like a model's state, so that a saved loss or class weights don't force a choice."""

    def likely(name: str) -> bool:
        keys = [key for key, tensor in found[name].items() if tensor.ndim]
        return any(_USUAL_NAME.search(name) or "." in key or key in ("weight", "bias") for key in keys)

    return list(filter(likely, found)) or list(found)
