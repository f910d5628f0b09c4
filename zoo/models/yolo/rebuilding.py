"""From a checkpoint's description of its modules to modules of ours. It runs none of the file's code."""

import inspect
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

import trtdsl as td
from trtdsl import nn

from . import heads
from .block import Block, fields_of
from .catalogue import STOCK, UNSUPPORTED
from .described import DescribedYOLO
from .leaves import CONTAINERS, is_leaf, make_leaf, torch_layer

_registered: dict[str, type[nn.Module]] = {}

_TORCHS_OWN = "_forward_", "_backward_", "_state_dict_", "_load_state_dict_", "_is_full_backward", "_non_persistent"
_PROFILERS = {"total_ops", "total_params"}  # buffers that counting a model's operations leaves behind
_EQUIVALENT = "forward", "forward_fuse", "fuseforward", "forward_split"
_UPSTREAM = {name.rpartition(".")[0] for name in STOCK}
_HEADS = heads.BoxHead, heads.Classify
_TRACE_IT = "trace the torch model itself with td.trace"


def register_block(name: str, block: type[nn.Module] | str) -> None:
    """Says what a class in a YOLO checkpoint computes. `name` is its full name there, such as "my_blocks.Gate".

    `block` is a subclass of `trtdsl.nn.Module` with the same `forward`. Its `__init__` isn't called: each instance
    gets the children, tensors and attributes that the checkpoint records. Or it is the name of the stock class whose
    `forward` the checkpoint's class has, such as "C2f", "Conv2d" or "models.yolo.Detect".
    """
    if not isinstance(name, str) or "." not in name:
        raise td.ArgumentError(f"name must be a class's module and name, such as 'my_blocks.Gate', but got {name!r}")
    if isinstance(block, str):
        matches = (cls for full, cls in STOCK.items() if f".{full}".endswith(f".{block}"))
        if not (found := next(matches, None) or torch_layer("torch.nn.modules.", block)):
            raise td.ArgumentError(f"no stock block is named {block!r}; pass a subclass of trtdsl.nn.Module")
        block = found
    elif not (inspect.isclass(block) and issubclass(block, nn.Module)):
        raise td.ArgumentError(
            f"block must be a subclass of trtdsl.nn.Module or a stock block's name, but got {block!r}"
        )
    _registered[name] = block


def full_name(saved: Any) -> str:
    return f"{saved.package}.{saved.kind}"


def class_for(saved: Any) -> type[nn.Module] | None:
    name = full_name(saved)
    return _registered.get(name) or STOCK.get(name) or torch_layer(saved.package, saved.kind)


def _walk(saved: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    yield path, saved
    for name, child in saved.children.items():
        yield from _walk(child, f"{path}.{name}".lstrip("."))


def rebuild(root: Any, source: str) -> DescribedYOLO:
    """The unloaded model that `root` describes. What it can't reproduce is refused."""
    _check_kind(root, source)
    unknown: dict[str, str] = {}
    for path, saved in _walk(root):
        if class_for(saved) is None:
            unknown.setdefault(full_name(saved), path)
    if unknown:
        listed, first = ", ".join(f"{name} (at {path})" for name, path in unknown.items()), next(iter(unknown))
        raise td.CheckpointError(
            f"{source} has blocks whose forward isn't known: {listed}. Write each one's forward in a subclass of "
            f"trtdsl.nn.Module, and call zoo.register_block({first!r}, YourClass) before loading. "
            "If it has a stock block's forward, pass that block's name, such as 'C2f', in place of a class"
        )
    return _rebuild(root, "", source)


def _check_kind(root: Any, source: str) -> None:
    """The model and its head decide what the outputs mean, so only stock ones will do."""
    *_, head = root.children["model"].children.values()
    for saved in head, root:
        for start, what in UNSUPPORTED.items():
            if saved.package.startswith("ultralytics.") and saved.kind.startswith(start):
                raise td.CheckpointError(
                    f"{source} is a {what} model ({saved.kind}), which the zoo doesn't build; {_TRACE_IT}"
                )
    like = head.kind if issubclass(STOCK.get(f"ultralytics.nn.modules.{head.kind}", object), _HEADS) else "Detect"
    like = f"models.yolo.{like}" if "anchors" in head.tensors else like
    for role, saved, bases, stock in ("model", root, DescribedYOLO, "DetectionModel"), ("head", head, _HEADS, like):
        cls, name = class_for(saved), full_name(saved)
        if not (cls and issubclass(cls, bases)):
            vouch = f"If it has a stock one's forward, name that one, as in zoo.register_block({name!r}, {stock!r}). "
            raise td.CheckpointError(
                f"the {role} in {source} is a {name}, which is no stock {role}. "
                f"{'' if cls else vouch}To build any other, {_TRACE_IT}"
            )


def _rebuild(saved: Any, path: str, source: str) -> Any:
    cls: Any = class_for(saved)

    def refuse(fault: str) -> NoReturn:
        name = full_name(saved)
        advice = (
            f"write its forward in a subclass of trtdsl.nn.Module, and call zoo.register_block({name!r}, YourClass)"
        )
        if issubclass(cls, (DescribedYOLO, *_HEADS)) or name.startswith("torch."):
            advice = _TRACE_IT
        raise td.CheckpointError(f"{path or 'the model'} in {source} is no stock {saved.kind}: it {fault}; {advice}")

    is_stock = issubclass(cls, Block) or is_leaf(cls) or cls in CONTAINERS
    if is_stock and (fault := _rerouted(saved, cls)):
        refuse(fault)
    if is_leaf(cls):
        try:
            leaf = make_leaf(cls, saved)
        except (TypeError, td.Error) as error:
            refuse(f"can't be made from its attributes ({error})")
        if extra := set(saved.children) - set(leaf._modules):
            refuse(f"also has {', '.join(sorted(extra))}")
        return leaf

    children = {name: _rebuild(child, f"{path}.{name}".lstrip("."), source) for name, child in saved.children.items()}
    tensors = _tensors(saved)
    attributes = {name: value for name, value in saved.attributes.items() if not name.startswith(_TORCHS_OWN)}
    if is_stock:
        fields = fields_of(cls) if issubclass(cls, Block) else {name: {"child"} for name in children}
        roles = dict.fromkeys(children, "child") | dict.fromkeys(tensors, "tensor")
        attributes = {name: value for name, value in attributes.items() if name in fields and value is not None}
        roles |= dict.fromkeys(attributes, "attribute")
        if extra := {name for name, role in roles.items() if role not in fields.get(name, ())}:
            refuse(f"has {', '.join(sorted(extra))}, which the stock forward wouldn't use")
        if missing := [name for name in fields if name not in roles and not hasattr(cls, name)]:
            refuse(f"lacks {', '.join(missing)}")
    else:
        attributes = {name: value for name, value in attributes.items() if name not in ("training", "forward")}
    module = cls() if cls in CONTAINERS else cls.__new__(cls)
    vars(module).update(attributes | tensors | children)
    if isinstance(module, Block) and (fault := module.fault()):
        refuse(fault)
    return module


def _tensors(saved: Any) -> dict[str, nn.Buffer]:
    transient = saved.attributes.get("_non_persistent_buffers_set", ())
    arrays = {name: array for name, array in saved.tensors.items() if name not in _PROFILERS}
    return {
        name: nn.Buffer(
            array if array.dtype.kind in "biu" else array.astype(np.float32), persistent=name not in transient
        )
        for name, array in arrays.items()
    }


def _rerouted(saved: Any, cls: Any) -> str | None:
    """How this instance departs from its class's forward."""
    attributes = saved.attributes
    computes_weight = is_leaf(cls) and any(name.endswith(("_orig", "_g")) for name in saved.tensors)
    if attributes.get("_forward_hooks") or (attributes.get("_forward_pre_hooks") and not computes_weight):
        return "has hooks, which may change its result unless they are removed before saving"
    if (forward := attributes.get("forward")) is None:
        return None
    if inspect.ismethod(forward):
        equivalent = forward.__name__ in _EQUIVALENT and forward.__module__ in _UPSTREAM
    else:  # a file keeps neither a method's name nor an origin for it, as it does for a function
        equivalent = getattr(forward, "origin", None) == ""
    return None if equivalent and getattr(cls, "switches_forward", False) else "has a forward of its own"
