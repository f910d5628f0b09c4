"""Cutting a network at its custom nodes, for a TensorRT that has no plugins.

Each piece is built from the same INetworkDefinition: other outputs are marked for a while, layers are pointed at new
inputs in place of what an earlier piece computed, and TensorRT drops the layers that the piece doesn't need.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import layers
from ..graph import Graph, NodeCall


@dataclass
class Piece:
    """The layers that run before a node, or after the last one."""

    node: NodeCall | None
    layers: list[Any] = field(default_factory=list)
    takes: dict[str, Any] = field(default_factory=dict)  # tensors that earlier pieces computed
    gives: dict[str, Any] = field(default_factory=dict)


def cut(network: Graph) -> list[Piece]:
    """The pieces in the order in which they run. A layer goes into the first piece that needs it."""
    raw = network.raw
    every = list(layers.walk(raw))
    maker = {output.name: layer for layer in every for output in layers.outputs(layer)}
    # A loop's or a conditional's boundary layers depend on each other without a tensor between them.
    groups: dict[Any, list[Any]] = {}
    for layer in every:
        groups.setdefault(_group(layer), []).append(layer)
    data = _data_tensors(network, every)
    pieces = [*(Piece(call) for call in network.node_calls if call.splits), Piece(None)]
    home: dict[str, Piece] = {}
    for piece in pieces:
        wanted = piece.node.inputs if piece.node else [raw.get_output(index) for index in range(raw.num_outputs)]
        checks = [] if piece.node else [layer for layer in every if layers.kind(layer) == "ASSERTION"]
        for tensor in wanted:
            if tensor.name in maker:
                home.get(tensor.name, piece).gives[tensor.name] = tensor
        pending, seen = [maker[name] for name in piece.gives] + checks, set()
        while pending:
            layer = pending.pop()
            if layer.name in seen:
                continue
            seen.add(layer.name)
            piece.layers.append(layer)
            pending += groups[_group(layer)] if _group(layer) else []
            for tensor in filter(None, layers.inputs(layer)):
                if tensor.name in home:
                    piece.takes[tensor.name] = home[tensor.name].gives[tensor.name] = tensor
                elif tensor.name in maker:
                    pending.append(maker[tensor.name])
        made = [output.name for layer in piece.layers for output in layers.outputs(layer) if output.name in data]
        home |= dict.fromkeys([*made, *(name for name in piece.gives if name in data)], piece)
    return pieces


def _group(layer: Any) -> Any:
    owner = next((getattr(layer, name) for name in ("loop", "conditional", "attention") if hasattr(layer, name)), None)
    return owner and owner.name


def _data_tensors(network: Graph, every: list[Any]) -> set[str]:
    """The tensors worth passing on. Constants, shapes and Q/DQ pairs are made again in each piece that reads them."""
    data = {network.raw.get_input(index).name for index in range(network.raw.num_inputs)}
    for layer in every:
        reads = any(tensor.name in data for tensor in filter(None, layers.inputs(layer)))
        if (reads and layers.kind(layer) != "SHAPE") or _group(layer):
            data.update(output.name for output in layers.outputs(layer))
    again = [layer for layer in every if layers.kind(layer) in ("QUANTIZE", "DEQUANTIZE")]
    return data - {layer.get_output(0).name for layer in again}


def carried(name: str) -> str:
    """The name of the input through which a later piece reads a tensor."""
    return f"{name}/carried"


@contextlib.contextmanager
def isolated(network: Graph, piece: Piece) -> Iterator[None]:
    """While this lasts, building the network builds the piece."""
    raw = network.raw
    with contextlib.ExitStack() as undo:
        outputs = [raw.get_output(index) for index in range(raw.num_outputs)]
        for tensor in outputs:
            raw.unmark_output(tensor)
        undo.callback(lambda: [raw.mark_output(tensor) for tensor in outputs])
        for tensor in piece.gives.values():
            raw.mark_output(tensor)
            undo.callback(raw.unmark_output, tensor)
        stand_ins = {name: raw.add_input(carried(name), t.dtype, t.shape) for name, t in piece.takes.items()}
        for tensor in stand_ins.values():
            undo.callback(raw.remove_tensor, tensor)
        for layer in piece.layers:
            for index, tensor in enumerate(layers.inputs(layer)):
                if tensor is not None and tensor.name in stand_ins:
                    layer.set_input(index, stand_ins[tensor.name])
                    undo.callback(layer.set_input, index, tensor)
        # Assertions are never dropped, and may read a later node's outputs, so only the last piece keeps them.
        for layer in layers.walk(raw) if piece.node else ():
            if layers.kind(layer) == "ASSERTION":
                undo.callback(layer.set_input, 0, layer.get_input(0))
                layer.set_input(0, network.truth)
        yield
