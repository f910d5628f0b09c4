"""Replacing the weights of a built engine."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..backend import messages, trt
from ..backend.datatypes import as_weights
from ..errors import ArgumentError, EngineError
from ..graph import Graph
from ..graph.fingerprint import fingerprint
from .executor import Executor
from .serialized import SerializedEngine


def network_for(serialized: SerializedEngine, source: Any, weights_from: Callable[[Any], Any] | None) -> Any:
    """The network that holds the new weights, checked before the engine is touched."""
    if serialized.structure is None:
        raise ArgumentError("this engine wasn't built with refittable=True")
    if not isinstance(source, Graph) and weights_from is None:
        raise ArgumentError("a loaded engine doesn't know its model; pass refit td.trace(model.load(checkpoint), ...)")
    network: Any = source if isinstance(source, Graph) or weights_from is None else weights_from(source)
    network.require_weights()
    if fingerprint(network).structure != serialized.structure:
        raise ArgumentError("refit needs the model, inputs, precision and rewrites that the engine was built with")
    return network


def apply(executor: Executor, network: Graph) -> SerializedEngine:
    arrays = {f"{layer}.{attribute}": array for (layer, attribute), array in network.buffers.items()}
    executor.keep(0)  # graphs and contexts hold the old weights
    with executor.device:
        for plan in executor.plans:
            messages.take_errors()
            refitter = trt.Refitter(plan.raw, messages.logger())
            names = [name for name in refitter.get_all_weights() if name in arrays]
            accepted = all(refitter.set_named_weights(name, as_weights(arrays[name])) for name in names)
            if not accepted or (names and not refitter.refit_cuda_engine()):
                raise EngineError(f"TensorRT can't refit this engine: {messages.take_errors()}")
        return dataclasses.replace(executor.serialized, plans=[bytes(plan.raw.serialize()) for plan in executor.plans])
