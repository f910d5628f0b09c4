"""What a notebook shows for a model, a network and an engine."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.signature import Input, Output, dims_of, show
from ..graph import Trace
from .summary import summary
from .table import Table, framed, paragraphs
from .text import escape, visible


class ModuleTree(NamedTuple):
    kind: str
    arguments: str
    parameters: int
    children: Mapping[str, "ModuleTree"]


def model_html(tree: ModuleTree, unloaded: int) -> str:
    """The tree of modules, which folds at each one that has children."""
    state = f'<div class="soft">{unloaded} tensors wait for weights: call .load(...)</div>' if unloaded else ""
    return framed(_branch("", tree, opened=True), state)


def _branch(name: str, tree: ModuleTree, opened: bool = False) -> str:
    line = f"<b>{escape(name)}</b> {escape(tree.kind)}" if name else f"<b>{escape(tree.kind)}</b>"
    line += f"({escape(tree.arguments)})" if tree.arguments else ""
    line += f' <span class="soft">&nbsp;{tree.parameters:,} parameters</span>' if tree.parameters else ""
    if not tree.children:
        return f"<div>{line}</div>"
    children = "".join(_branch(*child) for child in tree.children.items())
    return f"<details{' open' * opened}><summary>{line}</summary><div>{children}</div></details>"


def _ports(inputs: Sequence[Input], outputs: Sequence[Output]) -> str:
    def sizes(spec: Any) -> str:
        return ", ".join(f"{dim} in {dim.min}..{dim.max}, best at {dim.opt}" for dim in dims_of([spec]))

    sides: list[tuple[str, Input | Output]] = [*(("input", s) for s in inputs), *(("output", s) for s in outputs)]
    rows = [(side, spec.name, spec.dtype.name, show(spec.shape), sizes(spec)) for side, spec in sides]
    columns = ("", "Name", "Type", "Shape", "Range")
    return Table(columns if dims_of(inputs) else columns[:-1], rows).html()


def network_html(trace: Trace) -> str:
    found = summary(trace)
    table = f"<details{' open' * (len(found.rows) <= 20)}><summary>Modules</summary>{found.table().html()}</details>"
    return framed(paragraphs([found.headline]), _ports(trace.graph.inputs, trace.outputs), table)


def engine_html(
    title: str, facts: Mapping[str, Collection[str]], inputs: Sequence[Input] | None, outputs: Sequence[Output]
) -> str:
    lines = [f"{label}: {', '.join(map(str, items))}" for label, items in facts.items() if items]
    return framed(paragraphs([title, *lines]), "" if inputs is None else _ports(inputs, outputs))


def speed(inputs: Sequence[Input], arrays: Sequence[Any], milliseconds: float) -> str:
    """A benchmark's result, with the shapes that it holds for."""
    shapes = ", ".join(f"{spec.name} {show(array.shape)}" for spec, array in zip(inputs, arrays))
    return visible(f"{milliseconds:.3f} ms a call, without copies, on {shapes}")
