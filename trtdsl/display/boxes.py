"""A network's nodes, gathered into boxes by module."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.signature import show
from ..graph import Node, Trace, View
from . import flow

_PLUMBING = ("cast", "identity")
_PRODUCTS = {"conv", "conv_transpose", "matmul", "einsum"}


@dataclass
class Box:
    """A stretch of nodes: one call of a module, an operation in a module's own forward, or an input or output."""

    name: str
    kind: str
    colour: str
    takes: list[str]  # tensors, by name
    gives: list[str]
    shape: str = ""
    children: list["Box"] = field(default_factory=list)


def tree(trace: Trace) -> list[Box]:
    """The inputs, the top level of the model, and the outputs."""
    view = View(trace.graph)
    nodes = flow.data_flow(view)
    shapes = dict(zip(nodes, trace.graph.shapes([node.outputs[0] for node in nodes])))
    kinds = {call.path: call.kind for call in trace.calls}
    custom = {node.path for node in nodes if node.call}
    folds = {view.makers[call.outputs[0].like].path: call.kind for call in trace.calls if trace.is_folded(call)}

    # Casts would double the height of a drawing, so arrows pass through them.
    source: dict[str, str] = {}
    for node in nodes:
        if flow.operation(node) in _PLUMBING:
            source[node.outputs[0].name] = source.get(node.inputs[0].name, node.inputs[0].name)
    nodes = [node for node in nodes if flow.operation(node) not in _PLUMBING]

    def box(name: str, kind: str, colour: str, run: list[Node]) -> Box:
        gives = [raw.name for node in run for raw in node.outputs]
        takes = dict.fromkeys(source.get(raw.name, raw.name) for node in run for raw in node.reads)
        own = set(gives)
        return Box(name, kind, colour, [t for t in takes if t not in own], gives, show(shapes[run[-1]]))

    def colour_of(run: list[Node]) -> str:
        return "product" if _PRODUCTS.intersection(map(flow.operation, run)) else "plain"

    def level(run: list[Node], depth: int) -> Iterator[Box]:
        def module_of(node: Node) -> str | None:
            called = [path for path in flow.lineage(node.path) if path in kinds]
            return called[depth] if depth < len(called) else None

        # Only neighbours share a box, so a module that is called again gets another, and no arrow has to go back.
        for path, group in itertools.groupby(run, module_of):
            part = list(group)
            if path is None:
                yield from (box("", flow.operation(s), "custom" if s.call else colour_of([s]), [s]) for s in part)
            elif any(node.path != path for node in part):
                parent = box(path, kinds[path], "module", part)
                parent.children = list(level(part, depth + 1))
                yield parent
            else:
                kind = f"{kinds[path]} + {folds[path]}" if path in folds else kinds[path]
                yield box(path, "" if kind == path else kind, "custom" if path in custom else colour_of(part), part)

    return [
        *(Box(s.name, s.dtype.name, "port", [], [s.name], show(s.shape)) for s in trace.graph.inputs),
        *_merged(list(level(nodes, 0))),
        *(Box(s.name, s.dtype.name, "port", [source.get(s.name, s.name)], [], show(s.shape)) for s in trace.outputs),
    ]


def _merged(boxes: list[Box]) -> list[Box]:
    """Joins short chains of plain operations, as in "add, relu"."""
    readers = [name for box in boxes for name in box.takes]
    result: list[Box] = []
    for box in boxes:
        box.children = _merged(box.children)
        last = result[-1] if result else None
        if (
            last
            and not (last.name or box.name)
            and last.colour == box.colour == "plain"
            and last.gives[-1] in box.takes
            and readers.count(last.gives[-1]) == 1
            and len(last.kind) + len(box.kind) < 40
        ):
            takes = list(dict.fromkeys(name for name in last.takes + box.takes if name not in last.gives))
            result[-1] = Box("", f"{last.kind}, {box.kind}", "plain", takes, last.gives + box.gives, box.shape)
        else:
            result.append(box)
    return result
