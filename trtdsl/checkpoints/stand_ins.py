"""Inert objects that take the place of a pickle's classes, and the tensors that can be recovered from them."""

from typing import Any

import numpy as np

APPENDED = "trtdsl.appended"  # as an item's value, it says that the key is a tuple of values to append


class _EqualsDict(type):
    """torch's loader sets items only on types that equal dict, and configs often subclass dict."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is dict

    __hash__ = type.__hash__


class StandIn(list[Any], metaclass=_EqualsDict):
    """Records what a pickle gives to an object: arguments, appended values, items and state."""

    args: tuple[Any, ...]
    items: list[tuple[Any, Any]]
    state: Any = None
    origin = ""  # the class that it stands for

    def __new__(cls, *args: Any) -> "StandIn":
        self = super().__new__(cls)
        self.args, self.items = args, []
        return self

    def __init__(self, *args: Any) -> None:
        super().__init__()

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, str) and value == APPENDED:
            self.extend(key)
        else:
            self.items.append((key, value))

    def __setstate__(self, state: Any) -> None:
        self.state = state

    # Enums and paths serve as dict keys.
    __eq__ = object.__eq__
    __hash__ = object.__hash__  # type: ignore[assignment]


class ModuleState(dict[str, Any]):
    """A state dict that remembers the module that it is of."""

    saved: Any


def stand_in_for(name: str) -> type[StandIn]:
    return type(StandIn)("StandIn", (StandIn,), {"origin": name})  # type: ignore[misc]


def stand_in_class(*args: Any) -> type[StandIn]:
    return StandIn


def plain(value: Any, memo: dict[int, Any]) -> Any:
    """A loaded value with its modules turned into state dicts, and its other objects into dicts."""
    if id(value) in memo:
        return memo[id(value)]
    if "_modules" in attributes_of(value):
        state = ModuleState(_state_dict(value, ""))
        state.saved = value
        return state
    items: Any
    if isinstance(value, StandIn):
        if (array := _numpy_array(value)) is not None:
            return array
        items = [*attributes_of(value).items(), *value.items, *enumerate(value)]
    elif isinstance(value, dict):
        items = value.items()
    elif isinstance(value, tuple):
        return tuple(plain(item, memo) for item in value)
    elif isinstance(value, list):
        values = memo[id(value)] = []
        values.extend(plain(item, memo) for item in value)
        return values
    else:
        return value
    result = memo[id(value)] = {}
    result.update((key, plain(item, memo)) for key, item in items)
    return result


def attributes_of(value: Any) -> dict[str, Any]:
    if isinstance(value, StandIn) and value.state is None and value.args and "_modules" in attributes_of(value.args[0]):
        return {"_modules": {"_orig_mod": value.args[0]}}  # torch.compile's wrapper is pickled as a call
    # Real objects occur too: those of classes that the program has passed to torch's add_safe_globals.
    state = value.state if isinstance(value, StandIn) else getattr(value, "__dict__", None)
    return state if isinstance(state, dict) else {}


def _state_dict(module: Any, prefix: str) -> dict[str, Any]:
    attributes = attributes_of(module)
    transient = attributes.get("_non_persistent_buffers_set", ())
    if isinstance(transient, StandIn):  # dill's spelling of a set
        transient = transient.args[0]
    tensors = {**attributes.get("_parameters", {}), **attributes.get("_buffers", {})}
    state = {prefix + name: tensor for name, tensor in tensors.items() if tensor is not None and name not in transient}
    for name, child in attributes.get("_modules", {}).items():
        state |= _state_dict(child, f"{prefix}{name}.")
    return state


def _numpy_array(value: StandIn) -> np.ndarray | None:
    match value.state:
        case (1, tuple(shape), StandIn(args=(str(code), *_), state=(_, str(order), *_)), fortran, bytes() | str()):
            if code[0] in "biuf":
                data = value.state[-1]
                data = data.encode("latin-1") if isinstance(data, str) else data
                return np.frombuffer(data, order + code).reshape(shape, order="F" if fortran else "C")
    return None
