"""`precision_report`: what a network's precision costs against fp32, and which modules are to blame."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backend import layers
from ..core import dtypes
from ..core.signature import host_inputs
from ..display.chart import error_chart
from ..display.picture import Picture
from ..display.table import Table, framed, paragraphs
from ..display.text import visible
from ..errors import ArgumentError
from ..graph import Graph, ModuleCall, Trace, View
from ..network import Network
from .difference import difference, worst
from .recording import labels

FP16_MAX = dtypes.largest(dtypes.float16)
MISCALIBRATED = 16  # a range that is this many times too wide or too narrow wastes half of the 8 bits


class Row(NamedTuple):
    """A module that calls no other. A convolution's row includes the BatchNorm that is folded into it."""

    path: str
    kind: str
    own: float  # its relative error when it is given the fp32 network's inputs
    total: float  # its relative error in the whole network
    peak: float  # the largest magnitude of its result in fp32


@dataclass(frozen=True, repr=False)
class PrecisionReport(Picture):
    """`error` is that of the outputs, relative to fp32. `overflows` are the paths of modules too large for fp16."""

    precision: str
    error: float
    rows: list[Row]
    overflows: list[str]
    warnings: list[str]

    def costliest(self, count: int = 10) -> list[Row]:
        """The modules that add the most error of their own."""
        return sorted(self.rows, key=lambda row: -row.own)[:count]

    def table(self, count: int = 10) -> Table:
        rows = self.costliest(count)
        cells = [(r.path, r.kind, f"{r.own:.1e}", f"{r.total:.1e}", f"{r.peak:.3g}") for r in rows]
        columns = ("Costliest modules", "Class", "Own error", "Error so far", "Peak")
        return Table(columns, cells, columns[2:], [i for i, row in enumerate(rows) if row.path in self.overflows])

    @property
    def svg(self) -> str:
        top = self.costliest(3)
        marked = [index for index, row in enumerate(self.rows) if row in top and row.own]
        names, errors = [row.path for row in self.rows], [row.own for row in self.rows]
        return error_chart("Each module's own error, in the order of running", names, errors, marked)

    def _lines(self) -> list[str]:
        lines = [f"In {self.precision}, the output's error against fp32 is {self.error:.1e}", *self.warnings]
        if self.overflows:
            names = ", ".join(path or "the model's own forward" for path in self.overflows)
            lines.append(f"Too large for fp16: {names}; use bf16, or fp32 through module_precision")
        return lines

    def __repr__(self) -> str:
        return "\n".join([*([str(self.table())] if self.rows else []), *map(visible, self._lines())])

    def _repr_html_(self) -> str:
        return framed(paragraphs(self._lines()), *([self.svg, self.table().html()] if self.rows else []))


class _Ends(NamedTuple):
    """The real ITensors that go into a module and come out of it."""

    inputs: list[Any]
    outputs: list[Any]


class _Unit(NamedTuple):
    """A module that calls no other, in the network and in its fp32 twin."""

    label: str
    call: ModuleCall
    narrow: _Ends
    exact: _Ends


def _units(trace: Trace, twin: Trace) -> Iterator[_Unit]:
    calls = trace.calls
    others = dict(zip(labels(call.path for call in twin.calls), twin.calls))
    for index, (label, call) in enumerate(zip(labels(call.path for call in calls), calls)):
        is_leaf = not index or calls[index - 1].depth <= call.depth
        if not is_leaf or label not in others or any(value.unconverted in trace.folds for value in call.inputs):
            continue
        narrow, exact = _Ends([], []), _Ends([], [])
        for side in ("inputs", "outputs"):
            for ours, theirs in zip(getattr(call, side), getattr(others[label], side)):
                if ours.unconverted in trace.folds:
                    ours, theirs = trace.folds[ours.unconverted], twin.folds.get(theirs.unconverted, theirs)
                if ours.network:
                    getattr(narrow, side).append(ours.like)
                    getattr(exact, side).append(theirs.like)
        if {*narrow.outputs} - {*narrow.inputs}:
            yield _Unit(label, call, narrow, exact)


class _Run:
    """A whole simulation, with the values at the ends of its modules and the range of every float tensor."""

    def __init__(self, trace: Trace, ends: Sequence[_Ends], feeds: Mapping[str, np.ndarray]) -> None:
        from ..simulator import Simulator

        trace.require_weights()
        self.simulator, self._feeds = functools.partial(Simulator, View(trace.graph)), feeds
        self.peaks: dict[str, float] = {}
        wanted = [*layers.outputs(trace.graph.raw), *(raw for end in ends for raw in end.inputs + end.outputs)]
        wanted = list(dict.fromkeys(wanted))
        self.values = dict(zip(wanted, self.simulator(wanted).run(feeds, self._observe)))

    def _observe(self, name: str, value: Any) -> None:
        if value.is_floating_point() and value.numel():
            self.peaks[name] = float(value.float().abs().nan_to_num(math.inf, math.inf).max())

    def arrays(self, tensors: Sequence[Any]) -> list[np.ndarray]:
        return [dtypes.to_numpy(self.values[raw]) for raw in tensors]

    def alone(self, ends: _Ends, given: Sequence[Any]) -> list[np.ndarray]:
        """What a module's layers make of other inputs than they get in this network."""
        feeds = {**self._feeds, **{raw.name: value for raw, value in zip(ends.inputs, given)}}
        return [dtypes.to_numpy(y) for y in self.simulator(ends.outputs, given=ends.inputs).run(feeds)]


def precision_report(network: Network, /, *inputs: Any, **named: Any) -> PrecisionReport:
    """Simulates a network and its fp32 twin on real inputs, and measures the error that each module adds."""
    if not isinstance(network, Network):
        raise ArgumentError(f"precision_report takes a network from td.trace, but got a {type(network).__name__}")
    feeds = dict(zip((spec.name for spec in network.inputs), host_inputs(network.inputs, inputs, named)))
    trace = network._trace
    twin = network.retrace(precision="fp32", module_precision=None, calibration=None, output_dtype="float32")._trace
    units = list(_units(trace, twin))
    exact, narrow = _Run(twin, [u.exact for u in units], feeds), _Run(trace, [u.narrow for u in units], feeds)
    has_fp16 = any(raw.dtype.name == "HALF" for layer in layers.walk(network.raw) for raw in layers.outputs(layer))
    rows, overflows = [], _first_overflows(trace.graph, narrow.peaks)
    for label, call, ours, theirs in units:
        expected = exact.arrays(theirs.outputs)
        own = worst(narrow.alone(ours, [exact.values[raw] for raw in theirs.inputs]), expected).error
        total = worst(narrow.arrays(ours.outputs), expected).error
        peak = max(exact.peaks.get(raw.name, 0.0) for raw in theirs.outputs)
        rows.append(Row(label or "(model)", call.kind, own, total, peak))
        if FP16_MAX < peak < math.inf and (not has_fp16 or any(raw.dtype.name == "HALF" for raw in ours.outputs)):
            overflows.append(call.path)
    outputs = zip(narrow.arrays(layers.outputs(network.raw)), exact.arrays(layers.outputs(twin.graph.raw)))
    error = max(difference(*pair).error for pair in outputs)
    warnings = _miscalibration(network, narrow.peaks)
    return PrecisionReport(network.precision, error, rows, list(dict.fromkeys(overflows)), warnings)


def _first_overflows(graph: Graph, peaks: Mapping[str, float]) -> list[str]:
    """The modules with an fp16 layer that turns finite numbers into infinities, which may be deep inside them."""
    paths = []
    for layer, origin in graph.walk():
        given = [peaks.get(raw.name, 0.0) for raw in layers.reads(layer)]
        made = [peaks.get(raw.name, 0.0) for raw in layers.outputs(layer) if raw.dtype.name == "HALF"]
        if given and math.inf in made and math.inf not in given:
            paths.append(origin.scope.path)
    return paths


def _miscalibration(network: Network, peaks: Mapping[str, float]) -> list[str]:
    """Compares the first quantized activation, which no quantization has touched yet, with its calibrated range."""
    key = next(iter(network._trace.quantized), None)
    if key is None or network.calibration is None:
        return []
    seen, calibrated = peaks.get(network._trace.quantized[key].like.name, 0.0), network.calibration.ranges[key]
    if not seen or 1 / MISCALIBRATED < calibrated / seen < MISCALIBRATED:
        return []
    return [
        f"The input of {key.rpartition('/')[0] or 'the model'} was calibrated for values up to {calibrated:.3g}, "
        f"but reaches {seen:.3g} here: is the calibration data preprocessed differently?"
    ]
