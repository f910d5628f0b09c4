"""A network's steps, gathered into boxes by module."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..core.signature import show
from . import flow
from .summary import is_folded

_PLUMBING = ("cast", "identity")
_COLOURS = {"conv": "product", "conv_transpose": "product", "matmul": "product", "einsum": "product"}


@dataclass
class Box:
    """A stretch of steps: one call of a module, an operation in a module's own forward, or an input or output."""

    name: str
    kind: str
    colour: str
    takes: list[str]  # tensors, by name
    gives: list[str]
    shape: str = ""
    children: list["Box"] = field(default_factory=list)


def tree(network: Any) -> list[Box]:
    """The inputs, the top level of the model, and the outputs."""
    steps = flow.steps(network)
    shapes = dict(zip((s.outputs[0].name for s in steps), network.shapes([s.outputs[0] for s in steps])))
    kinds = {call.path: type(call.module).__name__ for call in network.module_calls}
    custom = {call.path for call in network.node_calls}
    made_by = {step.outputs[0].name: step.path for step in steps}
    folds = {made_by.get(c.outputs[0].like.name): kinds[c.path] for c in network.module_calls if is_folded(c)}

    # Casts would double the height of a drawing, so arrows pass through them.
    source: dict[str, str] = {}
    for step in steps:
        if step.operation in _PLUMBING:
            source[step.outputs[0].name] = source.get(step.inputs[0].name, step.inputs[0].name)
    steps = [step for step in steps if step.operation not in _PLUMBING]

    def box(name: str, kind: str, colour: str, run: list[flow.Step]) -> Box:
        gives = [raw.name for step in run for raw in step.outputs]
        takes = dict.fromkeys(source.get(raw.name, raw.name) for step in run for raw in step.inputs)
        own = set(gives)
        return Box(name, kind, colour, [t for t in takes if t not in own], gives, show(shapes[run[-1].outputs[0].name]))

    def colour_of(run: list[flow.Step]) -> str:
        return next((_COLOURS[step.operation] for step in run if step.operation in _COLOURS), "plain")

    def level(run: list[flow.Step], depth: int) -> Iterator[Box]:
        def module_of(step: flow.Step) -> str | None:
            called = [path for path in flow.lineage(step.path) if path in kinds]
            return called[depth] if depth < len(called) else None

        # Only neighbours share a box, so a module that is called again gets another, and no arrow has to go back.
        for path, group in itertools.groupby(run, module_of):
            part = list(group)
            if path is None:
                yield from (box("", s.operation, colour_of([s]) if s.layer else "custom", [s]) for s in part)
            elif any(step.path != path for step in part):
                parent = box(path, kinds[path], "module", part)
                parent.children = list(level(part, depth + 1))
                yield parent
            else:
                kind = f"{kinds[path]} + {folds[path]}" if path in folds else kinds[path]
                yield box(path, "" if kind == path else kind, "custom" if path in custom else colour_of(part), part)

    return [
        *(Box(s.name, s.dtype.name, "port", [], [s.name], show(s.shape)) for s in network.inputs),
        *_merged(list(level(steps, 0))),
        *(Box(s.name, s.dtype.name, "port", [source.get(s.name, s.name)], [], show(s.shape)) for s in network.outputs),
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
