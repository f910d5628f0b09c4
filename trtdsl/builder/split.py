"""Cutting a network at its custom nodes, for a TensorRT that has no plugins.

Each piece is built from the same INetworkDefinition: other outputs are marked for a while, layers are pointed at new
inputs in place of what an earlier piece computed, and TensorRT drops the layers that the piece doesn't need.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..backend import layers, trt
from ..errors import UnsupportedError
from ..graph import Graph, NodeCall
from ..graph.graph import SPARE


@dataclass
class Piece:
    """The layers that run before a node, or after the last one."""

    node: NodeCall | None
    layers: list[Any] = field(default_factory=list)
    takes: dict[str, Any] = field(default_factory=dict)  # tensors that earlier pieces computed
    gives: dict[str, Any] = field(default_factory=dict)


def cut(network: Graph) -> list[Piece]:
    """The pieces in the order in which they run: one for each node, empty if nothing uses it, and a last one.

    A layer goes into the first piece that needs it.
    """
    raw = network.raw
    every = list(layers.walk(raw))
    maker = {output.name: layer for layer in every for output in layers.outputs(layer)}
    # A loop's or a conditional's boundary layers depend on each other without a tensor between them.
    groups: dict[Any, list[Any]] = {}
    for layer in every:
        groups.setdefault(_group(layer), []).append(layer)
    groups[None] = []
    outputs = layers.outputs(raw)
    checks = [layer for layer in every if layers.kind(layer) == "ASSERTION"]
    calls = [call for call in network.node_calls if call.splits]
    sources = {name: layers.reads(layer, *groups[_group(layer)]) for name, layer in maker.items()}
    sources |= {output.name: call.inputs for call in calls for output in call.outputs}
    used = _upstream([*outputs, *(layer.get_input(0) for layer in checks)], sources)
    pieces = [Piece(call if any(output.name in used for output in call.outputs) else None) for call in calls]
    for call in filter(None, (piece.node for piece in pieces)):
        if _upstream(call.inputs, sources) & {output.name for output in call.outputs}:
            error = UnsupportedError(
                f"the custom node {call.kernel.name} lies within a loop or a conditional, where TensorRT-RTX can't "
                "split a network; move it out, or use the [tensorrt] extra"
            )
            error.module = call.path
            raise error
    data, last = _data_tensors(network, every), Piece(None)
    home: dict[str, Piece] = {}
    for piece in [*(piece for piece in pieces if piece.node), last]:
        for tensor in piece.node.inputs if piece.node else outputs:
            if tensor.name in maker:
                home.get(tensor.name, piece).gives[tensor.name] = tensor
        pending, seen = [maker[name] for name in piece.gives] + (checks if piece is last else []), set()
        while pending:
            layer = pending.pop()
            if layer.name in seen:
                continue
            seen.add(layer.name)
            piece.layers.append(layer)
            pending += groups[_group(layer)]
            for tensor in layers.reads(layer):
                if tensor.name in home:
                    piece.takes[tensor.name] = home[tensor.name].gives[tensor.name] = tensor
                elif tensor.name in maker:
                    pending.append(maker[tensor.name])
        made = [output.name for layer in piece.layers for output in layers.outputs(layer) if output.name in data]
        home |= dict.fromkeys(made, piece)
    return [*pieces, last]


def _upstream(tensors: list[Any], sources: dict[str, list[Any]]) -> set[str]:
    """The names of these tensors, and of all that they are computed from."""
    found, pending = set(), list(tensors)
    while pending:
        if (name := pending.pop().name) not in found:
            found.add(name)
            pending += sources.get(name, ())
    return found


def _group(layer: Any) -> Any:
    owner = next((getattr(layer, name) for name in ("loop", "conditional", "attention") if hasattr(layer, name)), None)
    return owner and owner.name


def _data_tensors(network: Graph, every: list[Any]) -> set[str]:
    """The tensors worth passing on. Constants, shapes and Q/DQ pairs are made again in each piece that reads them."""
    data = {tensor.name for tensor in layers.inputs(network.raw)}
    for layer in every:
        reads = any(tensor.name in data for tensor in layers.reads(layer))
        if (reads and layers.kind(layer) != "SHAPE") or _group(layer):
            data.update(output.name for output in layers.outputs(layer))
    again = [layer for layer in every if layers.kind(layer) in ("QUANTIZE", "DEQUANTIZE")]
    return data - {layer.get_output(0).name for layer in again}


def carried(name: str) -> str:
    """The name of the input through which a later piece reads a tensor."""
    return f"{name}/carried"


@contextlib.contextmanager
def _stand_in(raw: Any, name: str, like: Any) -> Iterator[Any]:
    """An input in place of a tensor. Afterwards it stays as an unused spare, for a later piece to take up.

    `remove_tensor` is no way to be rid of it: later calls crash, or later builds fail on what it leaves behind.
    """
    tensor = next((t for t in layers.inputs(raw) if t.name.startswith(SPARE) and t.dtype == like.dtype), None)
    tensor = tensor or raw.add_input(f"{SPARE}{raw.num_inputs}", like.dtype, (1,))
    spare_name, tensor.name, tensor.shape = tensor.name, name, like.shape
    try:
        yield tensor
    finally:
        tensor.name, tensor.shape = spare_name, (1,)


@contextlib.contextmanager
def isolated(network: Graph, piece: Piece) -> Iterator[None]:
    """While this lasts, building the network builds the piece."""
    raw = network.raw
    with contextlib.ExitStack() as undo:
        outputs = layers.outputs(raw)
        for tensor in outputs:
            raw.unmark_output(tensor)
        undo.callback(lambda: [raw.mark_output(tensor) for tensor in outputs])
        for tensor in piece.gives.values():
            raw.mark_output(tensor)
            undo.callback(raw.unmark_output, tensor)
        stand_ins = {name: undo.enter_context(_stand_in(raw, carried(name), t)) for name, t in piece.takes.items()}
        for layer in piece.layers:
            for index, tensor in enumerate(layers.inputs(layer)):
                if tensor is not None and tensor.name in stand_ins:
                    layer.set_input(index, stand_ins[tensor.name])
                    undo.callback(layer.set_input, index, tensor)
        own = {layer.name for layer in piece.layers}
        for layer in [layer for layer in layers.walk(raw) if layer.name not in own]:
            if layers.kind(layer) == "ASSERTION":  # it is never dropped, and may read a later node's outputs
                undo.callback(layer.set_input, 0, layer.get_input(0))
                layer.set_input(0, network.truth())
            elif layers.kind(layer) == "CAST" and layer.to_type == trt.uint8:  # refused unless it makes an output
                undo.callback(setattr, layer, "to_type", trt.uint8)
                layer.to_type = trt.float32
        yield
