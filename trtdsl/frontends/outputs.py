"""Marking what a model returns as the network's outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..backend import layers
from ..backend.datatypes import to_trt
from ..core import dtypes, nesting
from ..core.dtypes import DType
from ..errors import ArgumentError, TraceError
from ..graph import Graph, SymInt, Tensor
from ..ops.base import as_operand
from ..ops.casts import BYTES, raw_as

_FLOATS, _INTEGERS = (dtypes.float32, dtypes.float16, dtypes.bfloat16), (dtypes.int64, dtypes.int32)
OutputTypes = DType | Mapping[str, DType]  # of every float output, or of those that are named


def output_types(given: Any) -> OutputTypes:
    """The `output_dtype` of `td.trace`."""
    if isinstance(given, Mapping):
        return {name: dtypes.as_dtype(dtype) for name, dtype in given.items()}
    if (dtype := dtypes.as_dtype(given)) not in _FLOATS:
        raise ArgumentError(f"output_dtype is the type of float outputs, so it can't be {dtype.name}")
    return dtype


def check_named(graph: Graph, types: OutputTypes) -> None:
    names = [raw.name for raw in layers.outputs(graph.raw)]
    if unknown := [name for name in types if name not in names] if isinstance(types, Mapping) else []:
        raise ArgumentError(f"output_dtype names {unknown[0]!r}, but the outputs are {', '.join(map(repr, names))}")


def _type_of(x: Tensor, name: str, types: OutputTypes) -> DType:
    if not isinstance(types, Mapping):
        return types if x.is_floating_point() else x.dtype
    kind = _FLOATS if x.is_floating_point() else _INTEGERS if x.dtype in _INTEGERS else (x.dtype,)
    dtype = types.get(name, dtypes.float32 if x.is_floating_point() else x.dtype)
    if dtype not in (*kind, x.dtype):
        choices = " or ".join(each.name for each in kind)
        raise ArgumentError(f"the output {name!r} can be {choices}; for {dtype.name}, cast it in forward")
    return dtype


def _updates_cache(graph: Graph, x: Tensor) -> bool:
    if x.is_constant or x.value.like.is_network_output:
        return False
    graph.register()
    own = (graph.raw.get_layer(index) for index, origin in enumerate(graph.origins) if origin.by_hand)
    return any(layers.kind(layer) == "KV_CACHE_UPDATE" and layer.get_output(0) is x.value.like for layer in own)


def mark(graph: Graph, result: Any, types: OutputTypes, name: str = "output") -> Any:
    """Marks a tensor, or tuples, lists and dicts of them, as outputs, and returns their form."""
    if result is None:
        return None
    if dataclasses.is_dataclass(result) and not isinstance(result, dict):
        result = dict(nesting.items(result) or ())
    if isinstance(result, dict | tuple | list):
        keys = list(result) if isinstance(result, dict) else list(getattr(result, "_fields", ()))
        if not all(isinstance(key, str | int) for key in keys):
            raise TraceError(f"the keys of returned dicts must be strings or ints, but got {keys}")
        prefix = "" if name == "output" else f"{name}."
        names = [f"{prefix}{key}" for key in keys] or [f"{prefix or name}{index}" for index in range(len(result))]
        items = result.values() if isinstance(result, dict) else result
        kind = "dict" if isinstance(result, dict) else "list" if isinstance(result, list) else "tuple"
        return [kind, keys, [mark(graph, item, types, name) for item, name in zip(items, names)]]
    if not isinstance(result, Tensor | SymInt | int | float) and not hasattr(result, "shape"):
        kind = type(result).__name__
        hint = "; for a model of transformers, pass use_cache=False" * kind.endswith("Cache")
        raise TraceError(f"forward must return tensors, or tuples, lists and dicts of them, not {kind}{hint}")
    x = as_operand(result)
    graph.own(x)
    taken = {spec.name for spec in graph.inputs} | {output.name for output in layers.outputs(graph.raw)}
    while name in taken or not name:
        name += "_out"
    dtype = _type_of(x, name, types)
    # A layer of its own, since the tensor may be an input or another output, and its name has to stay.
    if _updates_cache(graph, x):  # TensorRT writes it into the cache's memory, so nothing may come after it
        raw = x.value.like
    elif dtype in BYTES:  # TensorRT allows no layer but the last to make bytes
        raw = graph.emit("cast", raw_as(graph, x, dtypes.float16), to_trt(dtype)).raw
    else:
        raw = graph.emit("identity", raw_as(graph, x, dtype)).raw
    raw.name = name
    graph.raw.mark_output(raw)
    return name
