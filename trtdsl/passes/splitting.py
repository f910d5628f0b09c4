"""Cutting a network at its custom nodes, where they can't be plugins. Each piece is a network of its own."""

from dataclasses import dataclass, field
from typing import Any

from ..backend import layers
from ..core.signature import dims_of
from ..errors import UnsupportedError
from ..graph import Graph, Node, NodeCall, View
from ..graph.copying import copy_nodes
from ..graph.graph import located, new_network
from ..plugins.program import Program


@dataclass
class Piece:
    """The layers that run before a custom node, or after the last one."""

    call: NodeCall | None
    nodes: list[Node] = field(default_factory=list)
    takes: dict[Any, str] = field(default_factory=dict)  # ITensors from earlier on, with their names as its inputs
    gives: dict[str, Any] = field(default_factory=dict)  # by their names as its outputs

    def network(self, graph: Graph) -> Any:
        """Its INetworkDefinition. Each has all the model's inputs, so that the same profiles fit them all."""
        network, copies = new_network(graph.builder), {}
        own = {raw: raw.name for raw in layers.inputs(graph.raw)[: len(graph.inputs)]}
        for raw, name in (own | self.takes).items():
            copies[raw] = network.add_input(name, raw.dtype, raw.shape)
            for axis in range(len(raw.shape)) if raw in own else ():
                if label := raw.get_dimension_name(axis):
                    copies[raw].set_dimension_name(axis, label)
        if any(isinstance(call.kernel, Program) for call in graph.node_calls):
            self._name_the_batch(graph, copies)
        copy_nodes(self.nodes, network, copies)
        for name, raw in self.gives.items():
            is_second = name != raw.name and raw.name in self.gives  # an identity layer costs a copy
            output = network.add_identity(copies[raw]).get_output(0) if is_second else copies[raw]
            output.name = name
            network.mark_output(output)
        for raw in [*own, *self.gives.values()]:
            if raw.allowed_formats != copies[raw].allowed_formats:  # the default is refused if it is set
                copies[raw].allowed_formats = raw.allowed_formats
        layers.set_formats(network, {raw.name for raw in (*own, *layers.outputs(graph.raw))})
        for raw in filter(graph.raw.is_debug_tensor, (raw for node in self.nodes for raw in node.outputs)):
            network.mark_debug(copies[raw])
        return network

    def _name_the_batch(self, graph: Graph, copies: dict[Any, Any]) -> None:
        """RTX can't build a concatenation of two inputs of which only one has a name for its batch."""
        names = [dim.name for dim in dims_of(graph.inputs)]
        for raw, shape in zip(self.takes, graph.shapes(list(self.takes))):
            for axis in (axis for axis, size in enumerate(shape) if size in names):
                copies[raw].set_dimension_name(axis, shape[axis])


def split(view: View) -> list[Piece]:
    """The pieces in the order in which they run. A layer goes into the first that needs it."""
    order = view.ordered()
    places = {node: index for index, node in enumerate(order)}
    custom = {node for node in order if node.kind == "CUSTOM"}
    # Constants, shapes and Q/DQ pairs are made again in each piece that reads them.
    data = view.data_nodes() | {node for nodes in view.boundaries.values() for node in nodes}
    passed_on = {node for node in data if node.kind not in ("QUANTIZE", "DEQUANTIZE")}
    homes: dict[Node, Piece] = {}
    pieces = []
    for end in [*sorted(custom, key=places.__getitem__), None]:
        pieces.append(piece := Piece(end.call if end else None))
        ports = end.inputs if end else layers.outputs(view.graph.raw)
        names = piece.call.input_names if piece.call else [raw.name for raw in ports]
        wanted = {name: raw for name, raw in zip(names, ports) if not raw.is_network_input}
        checks = [] if end else [node for node in order if node.kind == "ASSERTION"]
        nodes = view.upstream([*(view.makers[raw] for raw in wanted.values()), *checks], custom | homes.keys())
        piece.nodes = sorted(nodes, key=places.__getitem__)
        if end and any(raw in end.outputs for node in nodes for raw in node.reads):
            raise _within_a_loop(end)
        for name, raw in wanted.items():
            homes.get(view.makers[raw], piece).gives[name] = raw
        for raw in (raw for node in piece.nodes for raw in node.reads):
            if (maker := view.makers.get(raw)) in homes:
                piece.takes[raw], homes[maker].gives[raw.name] = f"{raw.name}/carried", raw
            elif maker in custom:
                piece.takes[raw] = raw.name
        homes |= dict.fromkeys(nodes & passed_on, piece)
    return pieces


def _within_a_loop(node: Node) -> Exception:
    assert node.call
    text = (
        f"the custom node {node.call.kernel.name} lies within a loop or a conditional, where a network can't be "
        "split; move it out, or make it a plugin: with the [tensorrt] extra, and no uint8 or bool inputs or outputs"
    )
    return located(UnsupportedError(text), node.origin)
