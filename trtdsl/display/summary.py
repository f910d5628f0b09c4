"""`summary`: a network's modules, with their shapes, types, parameters and FLOPs."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..backend import layers
from ..core.signature import dims_of, show
from ..errors import ArgumentError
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


def count_parameters(modules: Iterable[Any]) -> int:
    """Tied weights count once."""
    return sum({id(p): int(p.numel()) for module in modules for p in module.parameters()}.values())


def is_folded(call: Any) -> bool:
    """Whether a module did its work by changing the weights of the layer before it."""
    given, results = call.inputs, call.outputs
    return (
        len(given) == len(results) == 1
        and not call.module._modules
        and (results[0].source or results[0]) is not (given[0].source or given[0])
        and (results[0].source or results[0]).producer is not None
        and results[0].like is given[0].like
    )


def rewrites(network: Any) -> list[str]:
    """Those that changed some layers, which then differ from what the model's source suggests."""
    return sorted(network.fitting & network.rewrites)


def title(network: Any) -> str:
    return getattr(network.model, "__name__", type(network.model).__name__) if network.model is not None else "Network"


def summary(network: Any, depth: int | None = None) -> Summary:
    """The table of a traced network, down to `depth` levels of modules. Without modules, it lists the layers."""
    check_depth(depth)
    steps = flow.steps(network)
    counted = count_flops(network, steps)
    flops = counted or [0] * len(steps)
    if any(call.path for call in network.module_calls):
        rows = [row for row in _module_rows(network, steps, flops) if row.depth <= (depth or math.inf)]
    else:
        rows = _layer_rows(network, steps, flops)
    if network.module_calls:
        parameters = count_parameters(call.module for call in network.module_calls if not call.depth)
    else:
        parameters = sum(map(_weights, layers.walk(network.raw)))
    sizes = ", ".join(f"{dim} = {dim.opt}" for dim in dims_of(network.inputs))
    work = "" if counted is None else f", {count(sum(flops))} FLOPs" + f" with {sizes}" * bool(sizes)
    work += ", as rewritten" if work and rewrites(network) else ""
    headline = f"{title(network)} in {network.precision}: {parameters:,} parameters{work}"
    return Summary(rows, parameters, None if counted is None else sum(flops), headline)


def _module_rows(network: Any, steps: list[flow.Step], flops: list[int]) -> list[Row]:
    first: dict[str, Any] = {}
    for call in _in_starting_order(network.module_calls):
        if call.path:
            first.setdefault(call.path, call)
    times = Counter(call.path for call in network.module_calls)
    totals: Counter[str] = Counter()
    for step, number in zip(steps, flops):
        totals.update(dict.fromkeys(flow.lineage(step.path), number))
    quantized = {step.path: step.outputs[0].dtype.name.lower() for step in steps if step.operation == "quantize"}
    traced = [value for call in first.values() for value in call.outputs if value.network]
    shapes = dict(zip(traced, network.shapes([value.like for value in traced])))
    rows = []
    for path, call in first.items():
        # A module with a precision of its own hands its result over in its parent's.
        own = network.precisions.of(path)[0]
        types = [own if value.source and value.source.dtype == own else value.dtype for value in call.outputs]
        dtype = ", ".join(dict.fromkeys(dtype.name for dtype in types))
        rows.append(
            Row(
                path,
                type(call.module).__name__,
                sum(parent in first for parent in flow.lineage(path)),
                [shapes.get(value, value.dims) for value in call.outputs],
                f"{quantized[path]} to {dtype}" if path in quantized and not call.module._modules else dtype,
                count_parameters([call.module]),
                totals[path],
                f"{times[path]} calls" if times[path] > 1 else "folded" if is_folded(call) else "",
            )
        )
    return rows


def _in_starting_order(calls: list[Any]) -> list[Any]:
    """Calls are recorded as they return, so a parent comes after its children."""
    trees: list[list[Any]] = []
    for call in calls:
        children: list[Any] = []
        while trees and trees[-1][0].depth > call.depth:
            children = trees.pop() + children
        trees.append([call, *children])
    return [call for tree in trees for call in tree]


def _layer_rows(network: Any, steps: list[flow.Step], flops: list[int]) -> list[Row]:
    shapes = network.shapes([step.outputs[0] for step in steps])
    return [
        Row(
            step.layer.name if step.layer else step.operation,
            step.operation,
            1,
            [shape],
            flow.type_name(step.outputs[0]),
            _weights(step.layer) if step.layer else 0,
            number,
        )
        for step, shape, number in zip(steps, shapes, flops)
        if step.operation != "identity"
    ]


def _weights(layer: Any) -> int:
    """The numbers that a layer holds, for a network that has no modules to ask."""
    kind = layers.kind(layer)
    if kind == "CONSTANT":
        size = math.prod(layer.shape)
        return size if size > 1 and "float" in flow.type_name(layer.get_output(0)) else 0
    names = {"CONVOLUTION": ("kernel", "bias"), "DECONVOLUTION": ("kernel", "bias"), "SCALE": ("scale", "shift")}
    return sum(getattr(getattr(layer, name), "size", 0) for name in names.get(kind, ()))
