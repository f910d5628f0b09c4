"""Finding the first layer whose result is wrong, with engines for ever shorter beginnings of the network."""

import bisect
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from .. import builder
from ..backend import layers
from ..backend.layers import FLOATS
from ..builder import BuildOptions
from ..core import profiles
from ..errors import Error
from ..graph import Node, Trace, View
from ..runtime.serialized import SerializedEngine
from ..runtime.trial import trial
from .noise import MOVES, PRODUCTS
from .reference import Reference
from .samples import Sample

_OUTPUT_TYPES = (*FLOATS, "INT32", "INT64", "BOOL")


def as_built(trace: Trace, serialized: SerializedEngine, sample: Sample, options: BuildOptions) -> BuildOptions:
    """Options that give the sample the profile that it has in this engine. Other default ones would only cost time."""
    ranges = options.ranges(trace.graph.inputs)
    taken = list(serialized.profiles[profiles.choose(serialized.profiles, sample.sizes)])
    return dataclasses.replace(options, profiles=ranges if taken in ranges else [*ranges, taken])


def mismatch(
    trace: Trace,
    reference: Reference,
    wanted: Sequence[Any],
    sample: Sample,
    options: BuildOptions,
    own: Sequence[Any] = (),
) -> Any:
    """How an engine for just these ITensors differs from the simulator. None if it doesn't, or can't be run.

    `own` are the same tensors in `trace`, if that isn't the reference's network.
    """
    names = [raw.name for raw in own or wanted]
    with contextlib.suppress(Error):
        case = reference.expect(wanted, sample.arrays)
        with _as_outputs(trace.graph.raw, own or wanted):
            engine = builder.build(dataclasses.replace(trace, form=["list", [], names]), options)
        outputs = trial(engine.serialized, options.device).call(sample.arrays)
        reference.widen(wanted, case, until=outputs)
        return case.mismatch(names, outputs)
    return None


@contextlib.contextmanager
def _as_outputs(network: Any, tensors: Sequence[Any]) -> Iterator[None]:
    def mark(tensors: Sequence[Any]) -> None:
        for raw in layers.outputs(network):
            network.unmark_output(raw)
        for raw in tensors:
            network.mark_output(raw)

    before = layers.outputs(network)
    try:
        mark(tensors)
        yield
    finally:
        mark(before)


def _steps(view: View) -> list[Node]:
    """The nodes that compute from the inputs, in order, without the insides of loops and conditionals."""
    entries = [node for node in view.live if node.kind in ("ITERATOR", "RECURRENCE", "CONDITIONAL_INPUT")]
    exits = ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")
    inside = view.downstream([node.outputs[0] for node in entries], lambda node: node.kind in exits)
    wanted = view.data_nodes() - inside - set(entries)
    return [node for node in view.ordered() if node in wanted and node.outputs]


def _can_mark(raw: Any) -> bool:
    return raw.dtype.name in _OUTPUT_TYPES and not raw.is_network_input  # as a custom node's result may be


def before_choices(view: View) -> list[Any]:
    """The floats that top-k and NMS read, where no earlier choice has touched them."""

    def chooses(node: Node) -> bool:
        counts = node.kind == "CUSTOM" and any(raw.dtype.name not in FLOATS for raw in node.outputs)  # as td.nms does
        return counts or node.kind in ("TOPK", "NMS")

    steps = _steps(view)
    choices = list(filter(chooses, steps))
    later = view.downstream([raw for node in choices for raw in node.outputs], lambda node: node.kind == "SHAPE")
    plain = set(steps) - later - set(choices)
    tensors = [raw for node in choices for raw in node.reads if view.makers.get(raw) in plain]
    return [raw for raw in dict.fromkeys(tensors) if raw.dtype.name in FLOATS and _can_mark(raw)]


def first_wrong(
    trace: Trace, serialized: SerializedEngine, reference: Reference, sample: Sample, options: BuildOptions
) -> list[Node]:
    """For a network whose engine is wrong: the first node that is, and then those that may be fused with it.

    Making every tensor an output would be quicker, but would undo the fusions in which most faults lie.
    """
    view, options = reference.view, as_built(trace, serialized, sample, options)
    steps = _steps(view)
    ends = [index for index, node in enumerate(steps) if _can_mark(node.outputs[0])]
    if not ends:
        return steps[-1:]

    def is_wrong(end: int) -> bool:
        done = set(steps[: end + 1])
        tensors = [raw for node in steps[: end + 1] for raw in node.outputs if _can_mark(raw)]
        needed = [raw for raw in tensors if raw.is_network_output or (view.live & set(view.readers[raw])) - done]
        return mismatch(trace, reference, needed, sample, options) is not None

    last = steps[ends[bisect.bisect_left(ends, True, hi=len(ends) - 1, key=is_wrong)]]
    group, data = {last: None}, set(steps)
    pending = [last]
    while pending:
        node = pending.pop(0)
        makers = [maker for maker in map(view.makers.get, node.reads) if maker in data and maker not in group]
        if node.kind not in PRODUCTS | {"CUSTOM"} and len(group) < 40:
            group |= dict.fromkeys(makers)
            pending += makers
    # A custom node's result shows only in the layer after it, and a layer that merely moves values is seldom at fault.
    custom = [maker for maker in map(view.makers.get, last.reads) if maker and maker.kind == "CUSTOM"]
    computing = [node for node in group if node.kind not in MOVES or node.kind == "CONCATENATION"]
    return list(dict.fromkeys([*custom[:1], *computing[:1], *group]))
