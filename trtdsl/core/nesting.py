"""Nested arguments and results. Containers of the user's own classes, such as transformers' outputs, keep them."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError


def items(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's items, each with its key, index or field. None for anything else."""
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, slice):
        return list(enumerate((value.start, value.stop, value.step)))
    if hasattr(type(value), "__dataclass_fields__") and not hasattr(value, "shape"):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


def walk(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the keys that lead to it."""
    if (inner := items(value)) is None:
        yield path, value
    for key, item in inner or ():
        yield from walk(item, (*path, key))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to the leaves. A container is copied only if something in it changes."""
    if (inner := items(value)) is None:
        return function(value)
    new = {key: mapped(function, item) for key, item in inner}
    changed = {key: new[key] for key, item in inner if new[key] is not item}
    if not changed:
        return value
    if isinstance(value, slice) or hasattr(value, "_fields"):
        return type(value)(*new.values())
    if isinstance(value, tuple):
        return (type(value) if hasattr(value, "n_fields") else tuple)(new.values())  # torch's results have fields
    result = copy.copy(value) if hasattr(value, "__setitem__") or not isinstance(value, Mapping) else dict(value)
    for key, item in changed.items():
        (type(result).__setitem__ if isinstance(value, list | Mapping) else object.__setattr__)(result, key, item)
    return result


def _arrays_in(value: Any) -> dict[tuple[Any, ...], Any]:
    """The arrays of a container by their paths. It is empty for an array, and for a list of numbers."""
    found = {}
    for path, leaf in walk(value):
        if not path or not hasattr(leaf, "shape") or isinstance(leaf, np.generic):
            return {}
        found[path] = leaf
    return found


def flat_call(names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A call with an argument for each of these inputs, where it had containers of arrays."""
    flat: list[Any] = []
    one_each = len(args) + len(kwargs) == len(names)  # then a list of arrays may be the rows of one input
    for arg in args:
        parts, following = _arrays_in(arg), names[len(flat) :]
        if not parts or not following or (one_each and not isinstance(arg, Mapping) and "." not in following[0]):
            flat.append(arg)
        elif all(isinstance(key, int) for path in parts for key in path) and not isinstance(arg, Mapping):
            flat += parts.values()
        else:  # a dict may come in any order
            flat += [parts.pop(_path_named(name, list(parts))) for name in following[: len(parts)]] + [*parts.values()]
    named: dict[str, Any] = {}
    for key, value in kwargs.items():
        parts = {} if key in names else _arrays_in(value)
        named |= {".".join([key, *map(str, path)]): leaf for path, leaf in parts.items()} or {key: value}
    return flat, named


def _path_named(name: str, paths: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    dotted = {".".join(map(str, path)): path for path in paths}
    found = [path for text, path in dotted.items() if text in (name, name.partition(".")[2]) or path[-1] == name]
    if len(found) != 1:
        raise ArgumentError(
            f"the input {name!r} is none of {', '.join(dotted)}; pass each input as an argument, in order"
        )
    return found[0]
