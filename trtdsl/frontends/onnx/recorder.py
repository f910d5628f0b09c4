"""An ONNX file as a trace: the parser reads the nodes between the custom ones, and its layers are emitted again."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...backend import layers
from ...backend.datatypes import from_trt
from ...core import dtypes
from ...core.dtypes import DType
from ...core.signature import Input
from ...display.flow import lineage
from ...errors import Error
from ...graph import Graph, ModuleCall, Node, Scope, Tensor, Trace, View
from ...graph.widening import Widening
from ...ops.casts import exactly
from ..outputs import OutputTypes, check_named, mark
from ..precision import FLOATS, Precisions
from . import operators, parser
from .model import Model, Step, alias
from .operators import Operators
from .replay import Held, Replay

# The parser writes these out in steps, such as a softmax and then its logarithm, that 16 bits would spoil.
# RTX can't build its recurrent ones in 16 bits.
_IN_FP32 = {
    "GlobalLpPool", "LogSoftmax", "LpNormalization", "LpPool", "MeanVarianceNormalization", "Mod", "RMSNormalization",
    "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "GroupNormalization", "InstanceNormalization", "DFT", "STFT",
    "GRU", "LSTM", "RNN",
}  # fmt: skip


class _Recorder:
    def __init__(self, model: Model, precisions: Precisions | None, inputs: Sequence[Input]) -> None:
        self._model, self._precisions = model, precisions
        self.graph = graph = Graph(precisions.scope(None) if precisions else None)
        parser.parse_into(graph, model.only_inputs(), None)
        graph.widening = Widening(graph) if precisions and precisions.names != {"fp32"} else None
        self._replay = Replay(graph)
        self.tensors = {name: Held(x, x.dtype) for name, x in parser.declare(graph, inputs).items()}  # the data
        self.types = {name: held.tensor.dtype for name, held in self.tensors.items()}  # as the file has them
        self._scopes = {step: self._scope(step) for step in model.steps}

    def _scope(self, step: Step) -> Scope:
        if self._precisions is None:
            return Scope(step.path, step.label)
        scope = self._precisions.scope(step.path, step.label, step.proto.name)
        if step.proto.op_type in _IN_FP32 and not step.is_custom:
            return scope._replace(precision="fp32", dtype=dtypes.float32)
        if step.proto.op_type in ("If", "Loop", "Scan"):  # a calibration doesn't see inside, so they aren't quantized
            return scope._replace(precision=next(name for name, dtype in FLOATS.items() if dtype == scope.dtype))
        return scope

    @contextlib.contextmanager
    def _inside(self, step: Step | None) -> Iterator[None]:
        try:
            with self.graph.inside(self._scopes[step]) if step else contextlib.nullcontext():
                yield
        except Error as error:
            error.locate(step.label if step else "")
            raise

    def run(self, nodes: Operators) -> dict[str, Held]:
        """Emits every node, and returns the model's outputs."""
        model, waiting = self._model, list[Step]()
        for step in model.steps:
            if step.is_custom:
                self._custom(step, nodes, self._parsed(waiting, step.reads))
                waiting.clear()
            elif model.data.intersection(step.proto.output):
                waiting.append(step)
        return self._parsed(waiting, model.outputs)

    def _parsed(self, steps: list[Step], wanted: Sequence[str]) -> dict[str, Held]:
        """Emits these nodes. Weights and sizes are worked out anew in each part, where the parser needs to see them."""
        model, wanted = self._model, list(dict.fromkeys(wanted))
        made = [name for step in steps for name in step.proto.output if name]
        part = model.in_order(model.upstream([*made, *wanted], self.tensors))
        read = [*(name for step in part for name in step.reads), *wanted]
        given = {
            name: (self.types[name], self.tensors[name].tensor.value.dims) for name in read if name in self.tensors
        }
        scratch = Graph()
        self.graph.plugins.append(scratch)  # its parser owns the weights
        names = parser.parse_into(scratch, model.part(part, given, wanted), model.path)
        view = View(scratch)
        named = {name: raw for raw, name in names.items()}
        kept = {name: named[name] for name in made if name in named}
        ends = {name: named[alias(name)] for name in wanted}
        view.live |= view.upstream(view.makers[raw] for raw in (*kept.values(), *ends.values()))
        held = self._replay.start(view, dict(zip(layers.inputs(scratch.raw), map(self.tensors.__getitem__, given))))
        order = view.ordered()
        for step, run in itertools.groupby(order, self._owners(view, order, names).get):
            with self._inside(step):
                for node in run:
                    self._replay.emit(node, step.proto.op_type if step else "")
        self._replay.finish()
        self.tensors |= {name: held[raw] for name, raw in kept.items()}
        for name, raw in (kept | ends).items():
            with contextlib.suppress(Error):  # a 4-bit type, which only matters if it leaves this part
                self.types[name] = from_trt(raw.dtype)
        return {name: held[raw] for name, raw in ends.items()}

    def _owners(self, view: View, order: Sequence[Node], names: Mapping[Any, str]) -> dict[Node, Step]:
        """The parser names a node's outputs. Any other layer belongs to the first node that needs it."""
        makers, owners, seen = self._model.makers, dict[Node, Step](), set[Node]()
        named = {node: makers[names[raw]] for node in order for raw in node.outputs if names[raw] in makers}
        for node, step in named.items():
            seen |= (needed := view.upstream([node], seen))
            owners |= dict.fromkeys(needed, step)
        return owners | named

    def _custom(self, step: Step, nodes: Operators, given: Mapping[str, Held]) -> None:
        names = list(itertools.dropwhile(lambda name: not name, reversed(step.proto.input)))[::-1]
        floats = [self.types[name] for name in step.reads if dtypes.is_float(self.types[name])]
        with self._inside(step):
            inputs = [self._replay.read(given[name]) if name else None for name in names]
            results = [exactly(self.graph, x) for x in operators.call(nodes, step.proto, inputs)]
            own = self.graph.dtype
        for name, x in zip(step.proto.output, results):
            self.tensors[name] = Held(Tensor(x.value), own)
            self.types[name] = floats[0] if floats and x.is_floating_point() and self._precisions else x.dtype

    def calls(self) -> list[ModuleCall]:
        """A call for each run of nodes within a module, in the order in which they end."""
        model = self._model
        steps = [step for step in model.steps if model.data.intersection(step.proto.output)]
        uses = Counter([*(name for step in steps for name in step.reads), *model.outputs])

        def values(names: Any) -> list[Any]:
            found = (self.tensors[name].tensor for name in dict.fromkeys(names) if name in self.tensors)
            return [x.value for x in found if isinstance(x, Tensor)]

        def call(path: str, run: list[Step]) -> Iterator[ModuleCall]:
            depth = len(lineage(path))
            children = itertools.groupby(run, lambda step: lineage(step.path)[depth : depth + 1])
            inner = [each for name, part in children if name for each in call(name[0], list(part))]
            made = dict.fromkeys(name for step in run for name in step.proto.output)
            read = Counter(name for step in run for name in step.reads)
            weights = [model.weights[name] for name in read if name in model.weights]
            sizes = {id(w): math.prod(w.dims) for w in weights if w.dims and w.data_type in (1, 10, 16)}
            inputs, outputs = values(n for n in read if n not in made), values(n for n in made if uses[n] > read[n])
            kind = "Module" if inner or len(run) > 2 else "+".join(step.proto.op_type for step in run)
            yield from inner
            yield ModuleCall(path, kind, depth, bool(inner), sizes, self._scopes[run[-1]].dtype, inputs, outputs)

        return list(call("", steps)) if steps else []


def inputs_of(source: parser.Source) -> list[Input]:
    """As the file declares them, with a Dim of no range for each dynamic axis."""
    return _Recorder(Model(source), None, ()).graph.inputs


def record(
    source: parser.Source,
    inputs: Sequence[Input],
    nodes: Operators,
    precision: str | None,
    modules: Mapping[str, str] = {},
    output_dtype: OutputTypes | None = None,
    ranges: Mapping[str, float] = {},
) -> Trace:
    """With no precision at all, every tensor keeps the file's type."""
    operators.check(nodes)
    model = Model(source, lambda node: operators.key_of(nodes, node) is not None)
    operators.check_used(nodes, model.proto.graph.node)
    precisions = Precisions(precision or model.precision(), modules) if precision or modules else None
    try:
        recorder = _Recorder(model, precisions, inputs)
        if precisions:
            precisions.check_matched(name for step in model.steps for name in (step.path, step.proto.name))
        recorder.graph.ranges = ranges
        graph, results = recorder.graph, recorder.run(nodes)
        types: dict[str, DType] = {name: recorder.types[name] for name in results}
        if output_dtype is not None:
            floats = filter(lambda name: dtypes.is_float(types[name]), types)
            types |= output_dtype if isinstance(output_dtype, Mapping) else dict.fromkeys(floats, output_dtype)
        names = [mark(graph, held.tensor, types, name) for name, held in results.items()]
    except Error as error:
        raise error.shortened() from error.__cause__
    check_named(graph, output_dtype if isinstance(output_dtype, Mapping) else {})
    graph.widening = None  # passes choose their own types
    trace = Trace(graph, parser.form_of(names), parser.OWN_TYPES, calls=recorder.calls())
    trace.name = model.path.stem if model.path else trace.name
    if precisions:
        trace.precision, trace.precisions = precisions.precision, precisions.names
    return trace
