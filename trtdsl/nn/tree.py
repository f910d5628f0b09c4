"""Trees of modules, in which ours and torch's may hold each other."""

import copy
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import checkpoints
from ..core import dtypes
from ..errors import CheckpointError, outside_level
from .parameter import Buffer, Parameter


class Branch:
    """The base of `Module`, for the code that lies below it."""


class Held(NamedTuple):
    """A parameter or a buffer, ours or torch's."""

    name: str
    tensor: Any
    is_parameter: bool
    persistent: bool


def is_torch(value: Any) -> bool:
    """Whether it is a torch module. There is none unless torch has been imported."""
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_module(value: Any) -> bool:
    return isinstance(value, Branch) or is_torch(value)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def own_layer(module: Any) -> Any:
    """The module itself, or the one of ours whose `as_torch()` it is."""
    return vars(module).get("_trtdsl_layer", module)


def children(module: Any) -> dict[str, Any]:
    if isinstance(module, Branch):
        return {name: value for name, value in vars(module).items() if is_module(value)}
    ours = {name: value for name, value in vars(module).items() if isinstance(value, Branch)}
    return {name: child for name, child in module._modules.items() if child is not None} | ours


def walk(module: Any, prefix: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """A module and all those under it, with their paths. With `seen`, each comes once."""
    module = own_layer(module)
    if seen is None or id(module) not in seen:
        if seen is not None:
            seen.add(id(module))
        yield prefix, module
        for name, child in children(module).items():
            yield from walk(child, join(prefix, name), seen)


def _own(path: str, module: Any) -> list[Held]:
    if isinstance(module, Branch):
        parameters = Parameter, getattr(sys.modules.get("torch.nn"), "Parameter", Parameter)
        own = {name: x for name, x in vars(module).items() if isinstance(x, (Buffer, *parameters))}
        found = [(name, x, isinstance(x, parameters), getattr(x, "persistent", True)) for name, x in own.items()]
    else:
        passing = getattr(module, "_non_persistent_buffers_set", ())
        found = [(name, x, True, True) for name, x in module._parameters.items()]
        found += [(name, x, False, name not in passing) for name, x in module._buffers.items()]
    held = (Held(join(path, name), x, *kind) for name, x, *kind in found if x is not None)
    return sorted(held, key=lambda each: not each.is_parameter)


def tensors(module: Any, prefix: str = "", recurse: bool = True) -> Iterator[Held]:
    """Every parameter and buffer. A shared one comes under each of its names."""
    for path, each in walk(module, prefix) if recurse else [(prefix, module)]:
        yield from _own(path, each)


def state(module: Any) -> dict[str, Any]:
    return {held.name: held.tensor for held in tensors(module) if held.persistent}


def copied(model: Any) -> Any:
    """A deep copy. torch can't copy the `weight` that `weight_norm` or pruning leaves, which each call makes anew."""
    modules = [module for _, module in walk(model) if is_torch(module)] if is_module(model) else []
    computed = [x for module in modules for x in vars(module).values() if getattr(x, "is_leaf", True) is False]
    return copy.deepcopy(model, {id(x): x.detach() for x in computed})


def _guests(module: Branch) -> dict[str, set[str]]:
    """The keys of each torch module or parameter that one of our modules holds, by its path."""
    found: dict[str, set[str]] = {}
    for path, each in walk(module):
        if isinstance(each, Branch):
            found |= {held.name: {held.name} for held in _own(path, each) if not isinstance(held.tensor, Buffer)}
            modules = {join(path, name): child for name, child in children(each).items() if is_torch(child)}
            found |= {name: {join(name, key) for key in state(child)} for name, child in modules.items()}
    return found


def fill(module: Any, checkpoint: checkpoints.Checkpoint, rename: Any = None, strict: bool = True) -> checkpoints.Match:
    """Loads every tensor of a tree, or raises and changes nothing."""
    targets = state(module)
    names: dict[int, list[str]] = {}
    for name, tensor in targets.items():
        names.setdefault(id(tensor), []).append(name)
    optional = {name for name in targets if name.endswith("num_batches_tracked")}

    def match(optional: set[str]) -> checkpoints.Match:
        shapes = {name: tuple(tensor.shape) for name, tensor in targets.items()}
        tied = [group for group in names.values() if len(group) > 1]
        return checkpoints.match(shapes, checkpoint, rename=rename, tied=tied, optional=optional, strict=strict)

    # A torch module may bring its own weights, as a pretrained backbone does. It takes all of them or none.
    guests = _guests(module) if strict and isinstance(module, Branch) else {}
    found = match(optional.union(*guests.values()))
    absent = {path: keys for path, keys in guests.items() if keys and keys.isdisjoint(found.arrays)}
    if guests:
        found = match(optional.union(*absent.values()))
    if empty := [name for name in found.arrays if getattr(targets[name], "is_meta", False)]:
        raise CheckpointError(f"{empty[0]} is on torch's meta device; call to_empty(device='cpu') before loading")
    if absent:
        text = f"{checkpoint.source} has no weights for torch's {', '.join(map(repr, absent))}, which keeps its own"
        warnings.warn(text, stacklevel=outside_level())
    for name, array in found.arrays.items():
        if isinstance(targets[name], Buffer):
            targets[name].assign(array)
        else:
            targets[name].data.copy_(dtypes.to_torch(array.copy()))
    return found
