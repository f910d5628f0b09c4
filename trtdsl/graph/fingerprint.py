"""Checksums of a network, read from its real layers so that raw `add_*` calls count too."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backend import layers, messages, trt
from ..core import storage
from .graph import SPARE, Graph


class Fingerprint(NamedTuple):
    structure: str  # all but the weights' values
    whole: str | None  # None if some weights or plugin can't be read back


@functools.cache
def _properties(cls: type) -> list[str]:
    skipped = ("precision", "precision_is_set", "compute_precision", "location", "dynamic_range", "plugin")
    return [name for name in dir(cls) if isinstance(getattr(cls, name), property) and name not in skipped]


def _settings(thing: Any) -> Iterator[tuple[str, Any]]:
    for name in _properties(thing.__class__):
        try:
            value = getattr(thing, name)
            if isinstance(value, trt.Dims | trt.Permutation):
                value = tuple(value)
        except (RuntimeError, ValueError, TypeError):  # unset, or replaced by an input
            continue
        if isinstance(value, trt.ITensor):
            value = value.name
        elif type(value).__name__ in ("ILoop", "IIfConditional", "IAttention"):
            value = list(_settings(value))
        yield name, value


def fingerprint(network: Graph) -> Fingerprint:
    raw = network.raw
    ports = [port for port in (*layers.inputs(raw), *layers.outputs(raw)) if not port.name.startswith(SPARE)]
    structure: list[Any] = [network.inputs, [(t.name, t.dtype, tuple(t.shape), t.allowed_formats) for t in ports]]
    structure += [[call.kernel.to_json(), [t.name for t in call.inputs]] for call in network.node_calls]
    own = {call.outputs[0].name for call in network.node_calls}
    weights, readable = [], True
    for layer in layers.walk(raw):
        structure.append([t and t.name for t in (*layers.inputs(layer), *layers.outputs(layer))])
        readable &= not layers.kind(layer).startswith("PLUGIN") or layer.get_output(0).name in own
        for name, value in _settings(layer):
            if isinstance(value, trt.Weights) and value.size:
                value = network.buffers.get((layer.name, name))
                readable &= value is not None
            if isinstance(value, np.ndarray):
                weights.append(storage.digest(value.reshape(-1).view(np.uint8).data))
                value = value.dtype, value.size
            structure.append((name, None if isinstance(value, trt.Weights) else value))
    messages.take_errors()
    shape = storage.digest(structure)
    return Fingerprint(shape, storage.digest(shape, weights) if readable else None)
