"""A fault in the element-wise kernels that RTX writes for a tensor with many readers."""

from collections import defaultdict

from ...graph import Node, View
from .kinds import MOVING, POINTWISE, WINDOWS

_FUSED = POINTWISE | MOVING


def unwritten(view: View) -> dict[Node, list[Node]]:
    """The nodes whose results a kernel may fail to store, each with the readers that need it stored.

    That happens to a result from which the kernel computes a second one, and from that two more. RTX adds casts and
    reshapes of its own, so any reader may count for one.
    """
    return {node: readers for kernel in _kernels(view) for node, readers in _unwritten_by(view, kernel).items()}


def _unwritten_by(view: View, kernel: set[Node]) -> dict[Node, list[Node]]:
    outside = {
        node: [reader for reader in view.value_readers(node.outputs[0]) if reader not in kernel] for node in kernel
    }
    results = {node: node.outputs[0].is_network_output + _forms(outside[node]) for node in kernel}

    def after(*nodes: Node) -> set[Node]:
        return view.downstream([node.outputs[0] for node in nodes], lambda node: node not in kernel)

    def leads_to_three(node: Node) -> bool:
        later = after(node)
        return sum(map(results.__getitem__, later)) >= 3 and any(map(_computes, later))

    computing = set(filter(_computes, kernel))  # a mere view of an input needs no storing
    return {node: outside[node] for node in computing | after(*computing) if results[node] and leads_to_three(node)}


def _computes(node: Node) -> bool:
    """RTX pools bf16 in fp32, and its cast back begins a kernel."""
    return node.kind in POINTWISE or (node.kind == "POOLING" and node.outputs[0].dtype.name == "BF16")


def _forms(readers: list[Node]) -> int:
    """In how many types or layouts these may want a tensor."""
    return len({"window" if node.kind in WINDOWS else node for node in readers})


def _kernels(view: View) -> list[set[Node]]:
    """Connected element-wise layers that have equally many other layers between them and the inputs."""
    data, depths = view.data_nodes(), defaultdict[Node | None, int](int)
    kernels: dict[Node, set[Node]] = {}
    for node in filter(data.__contains__, view.ordered()):
        makers = [view.makers.get(raw) for raw in node.reads]
        depths[node] = max(map(depths.__getitem__, makers)) + (node.kind not in _FUSED)
        if node.kind in _FUSED or _computes(node):
            joined = [kernels[maker] for maker in makers if maker in kernels and depths[maker] == depths[node]]
            kernels[node] = kernel = max(joined, key=len, default=set())
            kernel.add(node)
            for other in (other for other in joined if other is not kernel):
                kernel |= other
                kernels |= dict.fromkeys(other, kernel)
    return list({id(kernel): kernel for kernel in kernels.values()}.values())
