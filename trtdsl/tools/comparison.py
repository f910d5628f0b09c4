"""`compare`: the first module at which a network departs from its reference."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core import dtypes, nesting
from ..core.signature import host_inputs
from ..core.wording import listed
from ..display.chart import error_chart
from ..display.picture import Picture
from ..display.table import Table, framed, paragraphs
from ..display.text import visible
from ..errors import ArgumentError
from ..frontends.arguments import Arguments
from ..network import Network
from ..nn import Module
from .difference import Difference, worst
from .recording import Seen, labels, record_network, record_torch

TOLERANCES = {"fp32": 1e-4, "fp16": 0.04, "bf16": 0.2, "int8": 0.3, "fp8": 0.3}
ENGINE_FLOOR = 5e-3  # TensorRT-RTX computes fp32 convolutions in TF32, whatever the builder's flags say

Pair = tuple[str, Seen, Seen | None]  # a call's label, the call, and the reference's


class Row(NamedTuple):
    path: str
    kind: str
    error: float
    largest: float  # the largest absolute difference
    note: str
    ok: bool


@dataclass(frozen=True, repr=False)
class Comparison(Picture):
    """`first` is the path of the module to look at: "" for the model's own forward, and None if all is well."""

    rows: list[Row]
    first: str | None
    tolerance: float
    unmatched: list[str]
    verdict: list[str]

    @property
    def ok(self) -> bool:
        return self.first is None

    @property
    def svg(self) -> str:
        names, errors = [row.path for row in self.rows], [row.error for row in self.rows]
        return error_chart("Relative error, in the order of running", names, errors, self._bad(), self.tolerance)

    def _bad(self) -> list[int]:
        return [index for index, row in enumerate(self.rows) if not row.ok]

    def table(self, most: int | None = None) -> Table:
        """Every row, or the `most` round the first that diverges (else round the worst), and the output."""
        indices = list(range(len(self.rows)))
        if most and len(indices) > most:
            centre = min(self._bad(), default=max(indices, key=lambda index: self.rows[index].error))
            start = min(max(centre - most // 2, 0), len(indices) - most)
            indices = [*indices[start : start + most - 1], indices[-1]]
        rows = [self.rows[index] for index in indices]
        cells = [
            (r.path, r.kind, f"{r.error:.1e}", f"{r.largest:.1e}", r.note or ("" if r.ok else "differs")) for r in rows
        ]
        columns = ("Module", "Class", "Error", "Largest", "")
        return Table(columns, cells, columns[2:4], [index for index, row in enumerate(rows) if not row.ok][:1])

    def __repr__(self) -> str:
        return "\n".join([str(self.table(12)), *map(visible, self.verdict)])

    def _repr_html_(self) -> str:
        rest = f"<details><summary>All {len(self.rows)} rows</summary>{self.table().html()}</details>"
        return framed(paragraphs(self.verdict), self.svg, self.table(12).html(), rest * (len(self.rows) > 12))


def compare(
    network: Network,
    reference: Any,
    /,
    *inputs: Any,
    on: str = "simulator",
    tolerance: float | None = None,
    rename: Callable[[str], str | None] | None = None,
    build: Mapping[str, Any] | None = None,
    **named: Any,
) -> Comparison:
    """Runs a network and its reference on the same inputs, and compares the modules that have the same paths.

    The reference is a torch module, a function of torch tensors, or another network, which is simulated.
    `on` is "simulator" or "engine", and `build` holds the engine's build options. `tolerance` bounds the relative
    error, and follows the network's precision by default. `rename` maps the reference's paths to the network's.
    """
    if not isinstance(network, Network):
        raise ArgumentError(f"compare takes a network from td.trace first, but got a {type(network).__name__}")
    if isinstance(reference, Module | type) or not (callable(reference) or isinstance(reference, Network)):
        raise ArgumentError(f"the reference must be a torch model or a network, but got a {type(reference).__name__}")
    if on not in ("simulator", "engine"):
        raise ArgumentError(f"on must be 'simulator' or 'engine', but got {on!r}")
    by_output = tolerance is None and network.calibration is not None
    if tolerance is None:
        names = {network.precision, *network._trace.precisions}
        tolerance = max(ENGINE_FLOOR * (on == "engine"), *(TOLERANCES.get(name, TOLERANCES["fp16"]) for name in names))
    elif not isinstance(tolerance, int | float) or not 0 <= tolerance < math.inf:
        raise ArgumentError(f"tolerance must be a relative error such as 1e-3, but got {tolerance!r}")
    arrays = host_inputs(network.inputs, inputs, named)
    if isinstance(reference, Network):
        theirs = record_network(reference, arrays, lambda net: net.simulate)
    else:
        call = network._arguments.get("call") or Arguments(tuple(network.inputs), {})
        theirs = record_torch(reference, call, {spec.name: array for spec, array in zip(network.inputs, arrays)})
    options: dict[str, Any] = {"check": False, **(build or {})}  # a repair would hide what is looked for
    ours = record_network(network, arrays, lambda net: net.build(**options) if on == "engine" else net.simulate)

    # An exporter folds torch's modules into each other, so an ONNX file's have other results than theirs.
    is_exported = network.model is None and not isinstance(reference, Network)
    pairs = [] if is_exported else _paired(ours.calls, theirs.calls, rename)
    final = _result_difference(ours.result, theirs.result)
    # Deep inside a sound 8-bit network the error may exceed the signal, and still wash out by the end.
    limit = sys.float_info.max if by_output and final.error <= tolerance else tolerance

    rows, first, lines = [], None, []
    for index, (name, call, other) in enumerate(pairs):
        if other and call.outputs and other.outputs:
            found = worst(call.outputs, other.outputs)
            rows.append(Row(name, call.kind, *found, found.error <= limit))
            if first is None and not rows[-1].ok:
                first, verdict = _blame(pairs[index:], found, limit)
                lines = [verdict, *["The output itself is within the tolerance"] * (final.error <= tolerance)]
    rows.append(Row("(output)", "", *final, final.error <= tolerance))
    if first is None and not rows[-1].ok:
        first, lines = "", [f"The output differs ({_words(final)}), but no module does: check the model's own forward"]
    elif first is None and (by_output or not rows[1:]):
        lines = [f"The output agrees, with an error of {final.error:.1e}"]
    elif first is None:
        lines = [f"{len(rows) - 1} modules and the output agree: the worst error is {max(r.error for r in rows):.1e}"]
    lines.append(f"Checked on the {on}, in {network.precision}, with a tolerance of {tolerance:g}")
    unmatched = list(dict.fromkeys(call.path for _, call, other in pairs if other is None and not _passes_on(call)))
    if unmatched:
        lines.append(f"Not in the reference, or not run as often there: {listed(unmatched, 4)}")
    return Comparison(rows, first, tolerance, unmatched, lines)


def _paired(ours: list[Seen], theirs: list[Seen], rename: Callable[[str], str | None] | None) -> list[Pair]:
    """Calls pair up in order, unless the module runs more often on one side: then none can be trusted to match."""
    paths = [call.path for call in ours]
    their_paths = [(rename(call.path) or "") if rename else call.path for call in theirs]
    times, their_times, others = Counter(paths), Counter(their_paths), dict(zip(labels(their_paths), theirs))
    return [
        (name, call, others.get(name) if times[call.path] == their_times[call.path] else None)
        for name, call in zip(labels(paths), ours)
    ]


def _passes_on(call: Seen) -> bool:
    return len(call.inputs) == len(call.outputs) == 1 and call.inputs[0] is call.outputs[0]


def _words(found: Difference) -> str:
    return found.note or f"relative error {found.error:.1e}"


def _callers(pairs: list[Pair]) -> Iterator[Pair]:
    """The calls that the first one lies within, from the innermost. They are the later ones that are shallower."""
    depth = pairs[0][1].depth
    for pair in pairs:
        if pair[1].depth < depth:
            depth = pair[1].depth
            yield pair


def _blame(pairs: list[Pair], found: Difference, tolerance: float) -> tuple[str, str]:
    """The first pair's result differs. If its input does too, the fault lies in the code of a module that called it."""

    def fed_wrongly(pair: Pair) -> bool:
        return pair[2] is not None and worst(pair[1].inputs, pair[2].inputs).error > tolerance

    name, call, _ = inner = pairs[0]
    if not fed_wrongly(inner):
        chooses = not found.note and any(not dtypes.is_float(array.dtype) for array in call.outputs)
        hint = "; it returns integers, so rounding may have flipped a close choice: check it in fp32" * chooses
        return name, f"{name} ({call.kind}) is the first to diverge: {_words(found)}{hint}"
    path, where = "", "the model"
    for caller in _callers(pairs):
        if not fed_wrongly(caller):
            path, where = caller[0], f"{caller[0]} ({caller[1].kind})"
            break
        inner = caller
    return path, f"The forward of {where} diverges first: it passes {inner[0]} an input that already differs"


def _result_difference(ours: Any, theirs: Any) -> Difference:
    if isinstance(ours, dict) and isinstance(theirs, dict) and set(ours) <= set(theirs):
        theirs = [theirs[key] for key in ours]
    a, b = ([leaf for _, leaf in nesting.walk(side) if leaf is not None] for side in (ours, theirs))
    if len(a) > len(b):
        return Difference(math.inf, math.inf, f"the network returns {len(a)} tensors, and the reference {len(b)}")
    return worst(a, b)
