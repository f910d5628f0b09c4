"""Replacing the weights of a built engine."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend import messages, trt
from ..backend.datatypes import as_weights
from ..backend.layers import FLOATS
from ..errors import ArgumentError, EngineError
from ..graph import Graph, Trace, View
from ..graph.fingerprint import fingerprint
from ..graph.weights import unsound
from .executor import Executor
from .serialized import SerializedEngine

MARK = "2:"  # begins the `structure` of an engine whose layers are numbered as this release numbers them
# All that there were for an engine without that mark. Where they fit, and their weights, must stay as they are.
_FIRST_REWRITES = {
    "space_to_depth", "columns_to_depth", "split_kernel", "conv_as_matmul", "pool_in_depth", "pool_by_slices",
    "merge_shortcut", "gelu_by_tanh", "staged_mean",
}  # fmt: skip
_MISFIT = "refit needs the model, inputs, precision and rewrites that the engine was built with"


def named_weights(graph: Graph) -> dict[str, np.ndarray]:
    """The weights under their names in a refittable plan. A dead layer's count too: a live one may share them."""
    return {".".join(key): array for key, array in graph.buffers.items() if array.size}


def _numbered_as_now(serialized: SerializedEngine) -> bool:
    return (serialized.structure or "").startswith(MARK)


def predates_rewrites(serialized: SerializedEngine, trace: Trace) -> bool:
    """Whether the trace has only such further rewrites as the release that built the engine didn't know."""
    further = set(trace.rewrites) - set(serialized.rewrites)
    return not _numbered_as_now(serialized) and bool(further) and further.isdisjoint(_FIRST_REWRITES)


def check(serialized: SerializedEngine, trace: Trace) -> None:
    """Refuses a network that doesn't fit, before the engine is touched."""
    trace.require_weights()
    if _numbered_as_now(serialized):
        fits = MARK + fingerprint(trace.graph).structure == serialized.structure
    else:
        ours = trace.graph.inputs, trace.outputs, trace.precision, trace.rewrites
        fits = ours == (serialized.inputs, serialized.outputs, serialized.precision, serialized.rewrites)
    if not fits:
        raise ArgumentError(_MISFIT)
    if fault := unsound(trace):
        warnings.warn(fault, stacklevel=3)


def renamed(arrays: Mapping[str, np.ndarray], held: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The float weights, under the names of a plan whose layers are numbered otherwise.

    `held` has the type and size of each that the plan holds. Those that are alike in one module come in one order.
    """

    def grouped(weights: Mapping[str, Any]) -> dict[Any, list[str]]:
        groups = defaultdict(list)
        for name, value in weights.items():
            if value.dtype.name in FLOATS:
                groups[name.rpartition("_")[0], name.rpartition(".")[2], value.dtype, value.size].append(name)
        return groups

    numbers = {name: int(name.rpartition("_")[2].partition(".")[0]) for name in held}
    old = grouped({name: held[name] for name in sorted(held, key=numbers.__getitem__)})
    new = grouped({name: as_weights(array) for name, array in arrays.items()})
    if {key: len(names) for key, names in old.items()} != {key: len(names) for key, names in new.items()}:
        raise ArgumentError(f"{_MISFIT}; if this is that network, build the engine again with this release")
    return {before: arrays[now] for key in old for before, now in zip(old[key], new[key])}


def _in_use(graph: Graph) -> dict[str, np.ndarray]:
    """The live layers' weights, in the order of the model's own code."""
    arrays, nodes = named_weights(graph), sorted(View(graph).live, key=lambda node: node.place)
    names = [f"{node.layer.name}.{part}" for node in nodes if node.layer for part in ("weights", "kernel", "bias")]
    return {name: arrays[name] for name in names if name in arrays}


def apply(executor: Executor, graph: Graph) -> SerializedEngine:
    serialized = executor.serialized
    arrays = named_weights(graph)
    executor.clear()  # graphs and contexts hold the old weights
    with executor.device:
        messages.take_errors()
        refitters = [trt.Refitter(plan.raw, messages.logger()) for plan in executor.plans]
        if not _numbered_as_now(serialized):
            names = [(each, name) for each in refitters for name in each.get_all_weights()]
            ours = [(each, name) for each, name in names if name.rpartition(".")[0] in serialized.modules]
            arrays = renamed(_in_use(graph), {name: each.get_weights_prototype(name) for each, name in ours})
        for refitter in refitters:
            own = [name for name in refitter.get_all_weights() if name in arrays]
            accepted = all(refitter.set_named_weights(name, as_weights(arrays[name])) for name in own)
            if not accepted or (own and not refitter.refit_cuda_engine()):
                raise EngineError(f"TensorRT can't refit this engine: {messages.take_errors()}")
        plans = [bytes(plan.raw.serialize()) for plan in executor.plans]
    return dataclasses.replace(serialized, plans=plans, verdict="Not checked: it has been refitted", expected=None)
