"""Coming to a verdict on an engine: it is right, a safer form is, or it is wrong from some module on."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import builder, cuda
from ..builder import BuildOptions
from ..core.wording import in_words
from ..errors import Error
from ..graph import Node, Trace, View
from ..runtime.serialized import SerializedEngine
from . import locating, trial
from .reference import Reference
from .repair import Repair, safer_forms
from .samples import Sample

Retrace = Callable[[Repair], Trace]
_SITES = 3  # places that are repaired before giving up; each takes about ten builds to find


class Verdict(NamedTuple):
    kind: str  # "right", "partial", "repaired", "wrong", or "refuted" by the user's own inputs
    text: str
    repair: Repair = Repair()


def reach(
    trace: Trace, serialized: SerializedEngine, own: Sequence[Sample], options: BuildOptions, retrace: Retrace | Trace
) -> Verdict:
    """Raises a td.Error if the engine can't run here, or the simulator can't run the user's inputs.

    For an engine with our own kernels, `retrace` is the network that has them. Its safer form is the plain engine.
    """
    options = dataclasses.replace(options, progress=False)
    with contextlib.closing(Reference(View(trace.graph))) as reference:
        outcome = trial.run(trace, serialized, reference, own, options, None if callable(retrace) else retrace)
        if not outcome.failed:
            return Verdict("partial" if outcome.skipped else "right", _passed(outcome, options))
        if not callable(retrace):
            fault = f"on {cuda.device(options.device)}: {outcome.mismatch}"
            return Verdict("wrong", f"The engine with kernels was wrong {fault}. This one is built without them")
        suspects = locating.first_wrong(trace, serialized, reference, outcome.failed, options)
    origin = suspects[0].origin
    what = f"the custom node {suspects[0].call.kernel.name} in " if suspects[0].call else ""
    where = f"The first to diverge is {what}{origin.scope.label if origin.scope.path else 'the model itself'}"
    fault = f"on {cuda.device(options.device)}: {outcome.mismatch}. {where}"
    source = f"\n{origin.location}" if origin.scope.precision else ""  # an ONNX file's layers have no line
    if found := _repair(trace, suspects, own, options, retrace):
        text = f"The first engine was wrong {fault}. This one is built {found[0]}. {_passed(found[1], options)}"
        return Verdict("repaired", text + source, found[0])
    advice = "Compare its kernel with its reference by td.check_node" if what else "No safer form of it was right"
    kind = "refuted" if outcome.failed.is_own else "wrong"
    inputs = "your" if outcome.failed.is_own else "made-up"
    return Verdict(kind, f"With {inputs} inputs, this engine differs from the simulator {fault}. {advice}{source}")


def _passed(outcome: trial.Outcome, options: BuildOptions) -> str:
    gaps = "; ".join(outcome.skipped)
    if not outcome.passed:
        return f"Not checked: {gaps}"
    count = sum(sample.is_own for sample in outcome.passed)
    made_up = [in_words(sample.sizes) for sample in outcome.passed if not sample.is_own]
    parts = [f"{count} of your batches"] * bool(count)
    parts += ["made-up inputs" + f" at {' and at '.join(made_up)}" * any(made_up)] * bool(made_up)
    text = f"It agrees with the simulator on {cuda.device(options.device)}, for {', and '.join(parts)}"
    if count := len(outcome.replicated):
        text += f", and for their rows in {count} more profile{'s' * (count > 1)}"
    return f"{text}. Not checked {gaps}" if gaps else text


def _repair(
    trace: Trace, suspects: list[Node], own: Sequence[Sample], options: BuildOptions, retrace: Retrace
) -> tuple[Repair, trial.Outcome] | None:
    """The first safer form that is right. If the last form at one site is still wrong, the next site is looked for."""
    repair = Repair()
    for remaining in reversed(range(_SITES)):
        forms, suspects = safer_forms(repair, trace, suspects), []
        for repair in forms:
            with contextlib.suppress(Error):  # a form that can't be traced or built is no remedy
                trace = retrace(repair)
                serialized = builder.build(trace, options).serialized
                with contextlib.closing(Reference(View(trace.graph))) as reference:
                    outcome = trial.run(trace, serialized, reference, own, options)
                    if outcome.passed and not outcome.failed:
                        return repair, outcome
                    if outcome.failed and remaining and repair is forms[-1]:
                        suspects = locating.first_wrong(trace, serialized, reference, outcome.failed, options)
        if not suspects:
            break
    return None
