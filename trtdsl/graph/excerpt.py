"""A few of a network's layers as a network of their own, at fixed sizes, to time them alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from .copying import copy_nodes
from .graph import Graph
from .tensor import Tensor
from .view import View


def copy_between(
    view: View, given: Mapping[Any, Tensor], wanted: Sequence[Any], target: Graph, shape: Callable[[Any], Sequence[int]]
) -> list[Tensor]:
    """Emits the layers that lead from the given ITensors to the wanted. `shape` answers those that ask for a shape."""
    asking = {node for node in view.live if node.kind == "SHAPE"}
    known = asking | {view.makers[raw] for raw in given if raw in view.makers}
    nodes, copies = view.upstream((view.makers[raw] for raw in wanted), known), {k: x.raw for k, x in given.items()}
    for node in (node for node in view.ordered() if node in nodes):
        for raw in (raw for raw in node.reads if raw not in copies):
            if view.makers.get(raw) not in asking:
                raise UnsupportedError(f"the layer {node.layer.name} can't be timed alone, since it needs {raw.name}")
            copies[raw] = target.constant(np.array(shape(view.makers[raw].inputs[0]), np.int64)).raw
        with target.replacing(node.origin):
            copy_nodes([node], target.raw, copies)
            target.register()
        names = [(node.layer.name, name) for name in ("weights", "kernel", "bias")]
        target.buffers |= {name: view.graph.buffers[name] for name in names if name in view.graph.buffers}
    return [target.wrap(copies[raw]) for raw in wanted]
