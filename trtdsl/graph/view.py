"""`View`: the network as nodes that know their makers and readers. Every later stage reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend import layers
from .graph import Graph
from .records import NodeCall, Origin
from .tensor import Tensor


@dataclass(eq=False, repr=False)
class Node:
    """A layer or a custom node. An attention's two layers are one node."""

    kind: str  # the LayerType's name, or "CUSTOM" where a custom node has no layer
    layer: Any
    origin: Origin
    inputs: list[Any]  # ITensors, with None for optional ones that are absent
    outputs: list[Any]
    index: int  # in the order of adding
    call: NodeCall | None = None

    @property
    def place(self) -> tuple[int, int]:
        """Sorts nodes in the order of the model's own code."""
        return self.origin.position, self.index

    @property
    def reads(self) -> list[Any]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def path(self) -> str:
        return self.origin.scope.path

    @property
    def owner(self) -> Any:
        """The loop or the conditional whose boundary this is, if any."""
        return getattr(self.layer, "loop", None) or getattr(self.layer, "conditional", None)


class View:
    """`live` holds the nodes that the outputs and assertions need. TensorRT drops the others when it builds."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.makers: dict[Any, Node] = {}
        self.readers: dict[Any, list[Node]] = defaultdict(list)  # live or not
        self.boundaries: dict[Any, list[Node]] = defaultdict(list)  # of each loop and conditional
        self.live: set[Node] = set()
        self._layer_count = 0
        self._attention_inputs: dict[Any, Any] = {}
        self._redirected: list[tuple[Node, int]] = []
        for call in graph.node_calls:
            if call.splits:
                self._add(Node("CUSTOM", None, call.origin, list(call.inputs), call.outputs, len(self.nodes)))
        self._add_new_layers()
        for call in graph.node_calls:
            self.makers[call.outputs[0]].call = call
        self.live |= self.upstream(filter(None, map(self.makers.get, layers.outputs(graph.raw))))

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        self.makers |= dict.fromkeys(node.outputs, node)
        for tensor in node.reads:
            self.readers[tensor].append(node)
        if owner := node.owner:
            self.boundaries[owner].append(node)

    def _add_new_layers(self) -> None:
        first = len(self.nodes)
        for layer, origin in self.graph.walk(self._layer_count):
            kind, inputs, outputs = layers.kind(layer), layers.inputs(layer), layers.outputs(layer)
            if kind == "ATTENTION_INPUT":
                self._attention_inputs[layer.attention] = layer
            else:
                inputs = (
                    layers.inputs(self._attention_inputs[layer.attention]) if kind == "ATTENTION_OUTPUT" else inputs
                )
                self._add(Node(kind, layer, origin, inputs, outputs, len(self.nodes)))
        self._layer_count = self.graph.raw.num_layers
        self.live |= self.upstream((node for node in self.nodes[first:] if node.kind == "ASSERTION"), self.live)

    def _sources(self, node: Node) -> list[Node]:
        """The nodes that this one needs. Those of one boundary need each other, with no tensor between them."""
        makers = [self.makers[tensor] for tensor in node.reads if tensor in self.makers]
        return makers + self.boundaries.get(node.owner, []) if self.boundaries else makers

    def live_readers(self, tensor: Any) -> list[Node]:
        """The live nodes that read a tensor, each as often as it does."""
        return [node for node in self.readers[tensor] if node in self.live]

    def value_readers(self, tensor: Any) -> list[Node]:
        """The `live_readers` that need more than its shape."""
        return [node for node in self.live_readers(tensor) if node.kind != "SHAPE"]

    def upstream(self, nodes: Iterable[Node], known: set[Node] | frozenset[Node] = frozenset()) -> set[Node]:
        """These nodes and all that they need, short of the `known` ones."""
        return _reached(nodes, self._sources, known)

    def downstream(self, tensors: Iterable[Any], stop: Callable[[Node], bool]) -> set[Node]:
        """The nodes that are computed from these tensors, short of those that `stop` picks."""

        def readers(tensors: Iterable[Any]) -> list[Node]:
            return [node for tensor in tensors for node in self.readers[tensor] if not stop(node)]

        return _reached(readers(tensors), lambda node: readers(node.outputs))

    def data_nodes(self) -> set[Node]:
        """The nodes that depend on the inputs' values, and not only on weights and sizes."""
        return self.downstream(layers.inputs(self.graph.raw), lambda node: node.kind == "SHAPE")

    def ordered(self) -> list[Node]:
        """The live nodes, each after its makers but for a loop's way back, and otherwise in the model's own order."""
        order: dict[Node, None] = {}
        entered: set[Node] = set()
        stack = sorted(self.live, key=lambda node: node.place, reverse=True)
        while stack:
            if (node := stack[-1]) in entered:
                order.setdefault(stack.pop())
            else:
                entered.add(node)
                makers = map(self.makers.get, node.reads[: 1 if node.kind == "RECURRENCE" else None][::-1])
                stack += [maker for maker in makers if maker and maker not in entered]
        return list(order)

    def chain(self, source: Any, result: Any) -> list[Node]:
        """The nodes from one tensor to another, which is computed from it through first inputs."""
        nodes = [self.makers[result]]
        while nodes[0].inputs[0] is not source:
            nodes.insert(0, self.makers[nodes[0].inputs[0]])
        return nodes

    def is_private(self, nodes: Sequence[Node], ignoring: str = "") -> bool:
        """Whether replacing the last of these nodes leaves the others dead, but for readers of the ignored kind."""
        tensors = [tensor for node in nodes[:-1] for tensor in node.outputs]
        readers = {node for tensor in tensors for node in self.readers[tensor] if node.kind != ignoring}
        return readers & self.live <= set(nodes) and not any(map(self.graph.is_exposed, tensors))

    def branch(self, old: Any, emit: Callable[[], Tensor], readers: Sequence[Node]) -> None:
        """Gives the result of `emit()` to these readers of an ITensor and to the network's outputs, but no others."""
        with self.graph.replacing(self.makers[old].origin):
            new = emit().raw
        self._add_new_layers()
        if old.is_network_output:
            self.graph.replace(old, new)
        self.redirect(readers, old, new)

    def replace(self, old: Any, emit: Callable[[], Tensor], origin: Origin | None = None) -> Any:
        """Puts the result of `emit()` in the place of an ITensor, and returns it. The old layers stay, but are dead."""
        with self.graph.replacing(origin or self.makers[old].origin):
            new = emit().raw
        readers = list(self.readers[old])  # the new layers may read it too
        self._add_new_layers()
        self.graph.replace(old, new)
        self.redirect(readers, old, new)
        return new

    def redirect(self, readers: Sequence[Node], old: Any, new: Any) -> None:
        """Points some of a tensor's readers at another."""
        for node in readers:
            index = node.inputs.index(old)
            node.inputs[index] = new
            self._redirected.append((node, index))
            self.readers[old].remove(node)
            self.readers[new].append(node)
        if self._is_needed(new):
            self.live |= self.upstream([self.makers[new]], self.live)
        pending = [self.makers[old]]
        while pending:
            if (node := pending.pop()) in self.live and not any(map(self._is_needed, node.outputs)):
                self.live.remove(node)
                pending += filter(None, map(self.makers.get, node.reads))

    def commit(self) -> None:
        """Makes the real layers read what the nodes do. It comes last, since TensorRT then infers every shape anew."""
        while self._redirected:
            node, index = self._redirected.pop()
            if node.call:
                node.call.inputs[index] = node.inputs[index]
            if node.layer:
                layer = self._attention_inputs.get(getattr(node.layer, "attention", None), node.layer)
                layer.set_input(index, node.inputs[index])

    def _is_needed(self, tensor: Any) -> bool:
        return tensor.is_network_output or not self.live.isdisjoint(self.readers[tensor])


def _reached(
    start: Iterable[Node], onward: Callable[[Node], Iterable[Node]], known: set[Node] | frozenset[Node] = frozenset()
) -> set[Node]:
    found: set[Node] = set()
    pending = list(start)
    while pending:
        if (node := pending.pop()) not in found and node not in known:
            found.add(node)
            pending += onward(node)
    return found
