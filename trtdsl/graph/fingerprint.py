"""Checksums of a network, read from its real layers so that raw `add_*` calls count too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backend import layers, messages, trt
from ..core import storage
from .graph import Graph


class Fingerprint(NamedTuple):
    structure: str  # all but the weights' values
    whole: str | None  # None if some weights or plugin can't be read back


def _settings(thing: Any) -> Iterator[tuple[str, Any]]:
    for name, value in layers.settings(thing).items():
        if type(value).__name__ in ("ILoop", "IIfConditional", "IAttention"):
            value = list(_settings(value))
        yield name, value.name if isinstance(value, trt.ITensor) else value


def fingerprint(graph: Graph) -> Fingerprint:
    graph.register()
    ports = (*layers.inputs(graph.raw), *layers.outputs(graph.raw))
    structure: list[Any] = [graph.inputs, [(t.name, t.dtype, tuple(t.shape), t.allowed_formats) for t in ports]]
    structure += [[call.kernel.to_json(), [t.name for t in call.inputs]] for call in graph.node_calls]
    own = {call.outputs[0].name for call in graph.node_calls}
    weights, readable = [], True
    for layer in layers.walk(graph.raw):
        structure.append([t and t.name for t in (*layers.inputs(layer), *layers.outputs(layer))])
        readable &= not layers.kind(layer).startswith("PLUGIN") or layer.get_output(0).name in own
        for name, value in _settings(layer):
            if isinstance(value, trt.Weights) and value.size:
                value = graph.weights(layer, name)
                readable &= value is not None
            if isinstance(value, np.ndarray):
                weights.append(storage.digest(value.reshape(-1).view(np.uint8).data))
                value = value.dtype, value.size
            structure.append((name, None if isinstance(value, trt.Weights) else value))
    messages.take_errors()
    shape = storage.digest(structure)
    return Fingerprint(shape, storage.digest(shape, weights) if readable else None)
