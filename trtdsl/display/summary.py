"""`summary`: a network's modules, with their shapes, types, parameters and FLOPs."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.signature import dims_of, show
from ..errors import ArgumentError
from ..graph import ModuleCall, Node, Trace, View
from . import flow
from .flops import count_flops
from .table import Table, framed, paragraphs
from .text import count, visible


class Row(NamedTuple):
    """A module, with all that lies inside it. Shapes are those of its first call; FLOPs, of all its calls."""

    path: str
    kind: str
    depth: int
    shapes: list[tuple[int | str, ...]]
    dtype: str
    parameters: int
    flops: int
    note: str = ""


@dataclass(frozen=True, repr=False)
class Summary:
    """`flops` are those of convolutions and matrix products, with the Dims at `opt`; None if they can't be counted."""

    rows: list[Row]
    parameters: int
    flops: int | None
    headline: str

    def table(self) -> Table:
        rows = [
            (
                "  " * (row.depth - 1) + row.path,
                f"{row.kind} ({row.note})" if row.note else row.kind,
                ", ".join(map(show, row.shapes[:3])) + ", ..." * (len(row.shapes) > 3),
                row.dtype,
                f"{row.parameters:,}" if row.parameters else "",
                count(row.flops) if row.flops else "",
            )
            for row in self.rows
        ]
        return Table(("Module", "Class", "Output", "Type", "Parameters", "FLOPs"), rows, ("Parameters", "FLOPs"))

    def __repr__(self) -> str:
        return f"{self.table()}\n{visible(self.headline)}"

    def _repr_html_(self) -> str:
        return framed(paragraphs([self.headline]), self.table().html())


def check_depth(depth: Any) -> None:
    if depth is not None and (not isinstance(depth, int) or depth < 1):
        raise ArgumentError(f"depth is how many levels of modules to show, so 1 or more, but got {depth!r}")


def summary(trace: Trace, depth: int | None = None) -> Summary:
    """The table of a traced network, down to `depth` levels of modules. Without modules, it lists the layers."""
    check_depth(depth)
    view = View(trace.graph)
    nodes = flow.data_flow(view)
    counted = count_flops(view, nodes)
    flops = dict(zip(nodes, counted or [0] * len(nodes)))
    if any(call.path for call in trace.calls):
        rows = [row for row in _module_rows(trace, flops) if row.depth <= (depth or math.inf)]
    else:
        rows = _layer_rows(trace, flops)
    if trace.calls:
        parameters = sum({k: n for call in trace.calls if not call.depth for k, n in call.parameters.items()}.values())
    else:
        parameters = sum(map(_weights, view.live))
    sizes = ", ".join(f"{dim} = {dim.opt}" for dim in dims_of(trace.graph.inputs))
    work = "" if counted is None else f", {count(sum(counted))} FLOPs" + f" with {sizes}" * bool(sizes)
    work += ", as rewritten" if work and trace.rewrites else ""
    headline = f"{trace.name} in {trace.precision}: {parameters:,} parameters{work}"
    return Summary(rows, parameters, None if counted is None else sum(counted), headline)


def _module_rows(trace: Trace, flops: dict[Node, int]) -> list[Row]:
    first: dict[str, ModuleCall] = {}
    for call in _in_starting_order(trace.calls):
        if call.path:
            first.setdefault(call.path, call)
    times = Counter(call.path for call in trace.calls)
    totals: Counter[str] = Counter()
    for node, number in flops.items():
        totals.update(dict.fromkeys(flow.lineage(node.path), number))
    quantized = {node.path: node.outputs[0].dtype.name.lower() for node in flops if node.kind == "QUANTIZE"}
    traced = [value for call in first.values() for value in call.outputs if value.network]
    shapes = dict(zip(traced, trace.graph.shapes([value.like for value in traced])))
    rows = []
    for path, call in first.items():
        # A module with a precision of its own hands its result over in its parent's.
        types = [call.dtype if v.source and v.source.dtype == call.dtype else v.dtype for v in call.outputs]
        dtype = ", ".join(dict.fromkeys(dtype.name for dtype in types))
        rows.append(
            Row(
                path,
                call.kind,
                sum(parent in first for parent in flow.lineage(path)),
                [shapes.get(value, value.dims) for value in call.outputs],
                f"{quantized[path]} to {dtype}" if path in quantized and not call.has_children else dtype,
                sum(call.parameters.values()),
                totals[path],
                f"{times[path]} calls" if times[path] > 1 else "folded" if trace.is_folded(call) else "",
            )
        )
    return rows


def _in_starting_order(calls: list[ModuleCall]) -> list[ModuleCall]:
    """Calls are recorded as they return, so a parent comes after its children."""
    trees: list[list[ModuleCall]] = []
    for call in calls:
        children: list[ModuleCall] = []
        while trees and trees[-1][0].depth > call.depth:
            children = trees.pop() + children
        trees.append([call, *children])
    return [call for tree in trees for call in tree]


def _layer_rows(trace: Trace, flops: dict[Node, int]) -> list[Row]:
    shapes = trace.graph.shapes([node.outputs[0] for node in flops])
    return [
        Row(
            node.layer.name if node.layer else flow.operation(node),
            flow.operation(node),
            1,
            [shape],
            flow.type_name(node.outputs[0]),
            _weights(node),
            flops[node],
        )
        for node, shape in zip(flops, shapes)
        if node.kind != "IDENTITY"
    ]


def _weights(node: Node) -> int:
    """The numbers that a layer holds, for a network that has no modules to ask."""
    kind, layer = node.kind, node.layer
    if kind == "CONSTANT":
        size = math.prod(layer.shape)
        return size if size > 1 and "float" in flow.type_name(layer.get_output(0)) else 0
    names = {"CONVOLUTION": ("kernel", "bias"), "DECONVOLUTION": ("kernel", "bias"), "SCALE": ("scale", "shift")}
    return sum(getattr(getattr(layer, name), "size", 0) for name in names.get(kind, ()))
