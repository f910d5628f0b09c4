"""Marking what a model returns as the network's outputs."""

from typing import Any

from ..backend import layers
from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import TraceError
from ..graph import Graph, SymInt, Tensor
from ..ops.base import as_operand
from ..ops.casts import BYTES, raw_as


def _updates_cache(graph: Graph, x: Tensor) -> bool:
    if x.is_constant or x.value.like.is_network_output:
        return False
    graph.register()
    own = (graph.raw.get_layer(index) for index, origin in enumerate(graph.origins) if origin.by_hand)
    return any(layers.kind(layer) == "KV_CACHE_UPDATE" and layer.get_output(0) is x.value.like for layer in own)


def mark(graph: Graph, result: Any, float_type: DType, name: str = "output") -> Any:
    """Marks a tensor, or tuples, lists and dicts of them, as outputs, and returns their form."""
    if result is None:
        return None
    if isinstance(result, dict | tuple | list):
        keys = list(result) if isinstance(result, dict) else list(getattr(result, "_fields", ()))
        if not all(isinstance(key, str | int) for key in keys):
            raise TraceError(f"the keys of returned dicts must be strings or ints, but got {keys}")
        prefix = "" if name == "output" else f"{name}."
        names = [f"{prefix}{key}" for key in keys] or [f"{prefix or name}{index}" for index in range(len(result))]
        items = result.values() if isinstance(result, dict) else result
        kind = "dict" if isinstance(result, dict) else "list" if isinstance(result, list) else "tuple"
        return [kind, keys, [mark(graph, item, float_type, name) for item, name in zip(items, names)]]
    if not isinstance(result, Tensor | SymInt | int | float) and not hasattr(result, "shape"):
        raise TraceError(
            f"forward must return tensors, or tuples, lists and dicts of them, not {type(result).__name__}"
        )
    x = as_operand(result)
    graph.own(x)
    dtype = float_type if x.is_floating_point() else x.dtype
    # A layer of its own, since the tensor may be an input or another output, and its name has to stay.
    if _updates_cache(graph, x):  # TensorRT writes it into the cache's memory, so nothing may come after it
        raw = x.value.like
    elif dtype in BYTES:  # TensorRT allows no layer but the last to make bytes
        raw = graph.emit("cast", raw_as(graph, x, dtypes.float16), to_trt(dtype)).raw
    else:
        raw = graph.emit("identity", raw_as(graph, x, dtype)).raw
    taken = {spec.name for spec in graph.inputs} | {output.name for output in layers.outputs(graph.raw)}
    while name in taken or not name:
        name += "_out"
    raw.name = name
    graph.raw.mark_output(raw)
    return name
