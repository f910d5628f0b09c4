"""Reading layers back from an INetworkDefinition."""

import contextlib
import functools
from collections.abc import Container, Iterator
from typing import Any

from . import trt
from .datatypes import repaired

_IRREGULAR = {"CONDITIONAL_INPUT": "IIfConditionalInputLayer", "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer"}
# A port whose name ends so is NCHW to TensorRT, but lies in memory as our kernels have it. Its channels are a multiple
# of 8. RTX would copy an NHWC tensor to transpose it, though its convolutions then work on the very same layout.
CHANNELS_LAST = "/channels_last"

FLOATS = {"FLOAT", "HALF", "BF16"}  # the names of DataTypes
VIEWS = {"SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY"}  # the kinds that only reshape or transpose


def kind(layer: Any) -> str:
    """The LayerType's name. Activation and pooling layers hide `type` behind an attribute of their own."""
    return _name(trt.ILayer.type.__get__(layer))


@functools.cache
def _name(layer_type: Any) -> str:
    return str(layer_type.name)  # the bindings search the whole enum for it


@functools.cache
def _class(kind: str) -> Any:
    classes = {cls.__name__.upper(): cls for cls in _subclasses(trt.ILayer)}
    return classes.get(_IRREGULAR.get(kind, f"I{kind.replace('_', '')}LAYER").upper(), trt.ILayer)


def _subclasses(cls: type) -> Iterator[type]:
    child: type
    for child in cls.__subclasses__():
        yield child
        yield from _subclasses(child)


def typed(layer: Any) -> Any:
    """The layer with its own class, since `get_layer` returns a bare ILayer."""
    layer.__class__ = _class(kind(layer))
    return layer


def walk(raw: Any, start: int = 0) -> Iterator[Any]:
    """Every layer of an INetworkDefinition, in the order of adding."""
    return (typed(raw.get_layer(index)) for index in range(start, raw.num_layers))


def inputs(layer: Any) -> list[Any]:
    """A layer's or a network's input tensors, with None for optional ones that are absent."""
    return [layer.get_input(index) for index in range(layer.num_inputs)]


def reads(layer: Any) -> list[Any]:
    """A layer's input tensors, without the absent ones."""
    return [tensor for tensor in inputs(layer) if tensor is not None]


def outputs(layer: Any) -> list[Any]:
    """A layer's or a network's output tensors."""
    return [layer.get_output(index) for index in range(layer.num_outputs)]


def dims(layer: Any, attribute: str) -> list[int] | None:
    """A Dims attribute, if it is set."""
    found = getattr(layer, attribute)
    # Older bindings give unset Dims a length of -1, which len() refuses.
    return None if found is None or found.__len__() < 0 else list(found)


@functools.cache
def _properties(cls: type) -> list[str]:
    skipped = ("precision", "precision_is_set", "compute_precision", "location", "dynamic_range", "plugin")
    return [name for name in dir(cls) if isinstance(getattr(cls, name), property) and name not in skipped]


def settings(thing: Any) -> dict[str, Any]:
    """The attributes that are set on a layer, a loop, a conditional or an attention."""
    found = {}
    for name in _properties(thing.__class__):
        with contextlib.suppress(RuntimeError, ValueError, TypeError):  # unset, or replaced by an input
            value = repaired(getattr(thing, name))
            found[name] = tuple(value) if isinstance(value, trt.Dims | trt.Permutation) else value
    return found


def set_formats(network: Any, spared: Container[str] = ()) -> None:
    """Gives the ports whose names ask for it their format. The user's own names ask for nothing, so they are spared."""
    for port in (*inputs(network), *outputs(network)):
        if port.name.endswith(CHANNELS_LAST) and port.name not in spared:
            port.allowed_formats = 1 << int(trt.TensorFormat.HWC8)
