"""Running one engine against the simulator."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..backend import layers
from ..builder import BuildOptions
from ..core import dtypes
from ..core.profiles import exact_sizes
from ..core.wording import in_words
from ..errors import Error
from ..graph import Trace, View
from ..runtime import replicas
from ..runtime.expected import Expected
from ..runtime.serialized import SerializedEngine
from ..runtime.trial import trial
from . import locating, samples
from .reference import Reference
from .samples import Sample
from .simulation import Refused


@dataclass
class Outcome:
    passed: list[Sample] = field(default_factory=list)
    replicated: list[dict[str, int]] = field(default_factory=list)  # sizes at which those samples' rows passed too
    skipped: list[str] = field(default_factory=list)  # why some shapes weren't run
    failed: Sample | None = None
    mismatch: str = ""


def _is_sound(case: Expected) -> bool:
    """Whether the inputs lay within the network's domain. Masks may hold some infinities."""
    floats = [result.values for result in case.results if dtypes.is_float(result.values.dtype) and result.values.size]
    return not any(np.isnan(values).any() or np.isinf(values).mean() > 0.5 for values in floats)


def cases(
    trace: Trace, reference: Reference, own: Sequence[Sample], serialized: SerializedEngine, skipped: list[str]
) -> Iterator[tuple[Sample, Expected]]:
    """The user's samples, and made-up ones at the sizes that those miss. `skipped` gains the reasons for any gaps.

    Only inputs that the simulator has taken reach the engine, since a bad index could spoil the CUDA context.
    """
    graph, wanted = trace.graph, layers.outputs(trace.graph.raw)

    def made_up(sizes: dict[str, int]) -> tuple[Sample, Expected]:
        if reason := samples.too_large(reference.view, sizes):
            raise Error(f"{reason}; to simulate it all the same, pass check=[inputs]")
        found, failure = None, Error("made-up inputs give only NaN or infinity")
        # Nothing is known of what a custom node's kernel can bear.
        for sample in samples.made_up(graph.inputs, sizes, tame_only=bool(graph.node_calls)):
            try:
                case = reference.expect(wanted, sample.arrays)
            except Error as error:
                failure = error
                continue
            if _is_sound(case):
                return sample, case
            if any(np.isfinite(result.values).any() for result in case.results):
                found = found or (sample, case)
        if found is None:
            raise type(failure)(
                f"{str(failure).splitlines()[0]}; if that is down to the inputs, pass check=[real_inputs]"
            )
        return found

    for sample in own:
        yield sample, reference.expect(wanted, sample.arrays)
    unasked = exact_sizes(graph.inputs)[1:]  # the network needn't take these, which only we chose
    for choices in samples.shapes(serialized.profiles, serialized.batch):
        if any(sample.sizes in choices for sample in own):
            continue
        reasons = []
        for sizes in choices:
            try:
                found = made_up(sizes)
            except Error as error:
                if isinstance(error, Refused) and choices == [sizes] and sizes in unasked:
                    break
                reasons.append(f"at {in_words(sizes)}, {error}" if sizes else str(error))
            else:
                yield found
                break
        else:
            skipped.append(reasons[0])


def run(
    trace: Trace,
    serialized: SerializedEngine,
    reference: Reference,
    own: Sequence[Sample],
    options: BuildOptions,
    built: Trace | None = None,
) -> Outcome:
    """It stops at the first difference, and raises a td.Error if the engine can't run here.

    `built` is the engine's own network, where that has our kernels in the place of some of `trace`'s layers.
    """
    outcome, wanted = Outcome(), layers.outputs(trace.graph.raw)
    executor, names = trial(serialized, options.device), [raw.name for raw in wanted]
    sizes = own[0].sizes if own else samples.shapes(serialized.profiles)[0][0]
    if not samples.too_large(reference.view, sizes):
        with executor.lock:  # the kernels compile while the simulator's process starts
            executor.route(tuple(spec.at(sizes) for spec in trace.graph.inputs))
    unprobed = locating.before_choices(reference.view)
    right: list[tuple[Sample, Expected, list[np.ndarray]]] = []

    def passes(sample: Sample, case: Expected) -> bool:
        nonlocal unprobed
        outputs = executor.call(sample.arrays)
        reference.widen(wanted, case, until=outputs)
        mismatch = case.mismatch(names, outputs)
        if not mismatch and unprobed and reference.says_little(wanted, case):
            alike = locating.as_built(trace, serialized, sample, options)
            probes = locating.before_choices(View(built.graph)) if built else unprobed
            if [raw.dtype for raw in probes] != [raw.dtype for raw in unprobed]:
                outcome.skipped.append("before its top-k or NMS, whose results say little")
            else:
                mismatch = locating.mismatch(built or trace, reference, unprobed, sample, alike, probes)
            unprobed = []
        if mismatch:
            outcome.failed, outcome.mismatch = sample, mismatch
        right.append((sample, case, outputs))
        return not mismatch

    for sample, case in cases(trace, reference, own, serialized, outcome.skipped):
        if not passes(sample, case):
            return outcome
        outcome.passed.append(sample)
    for index, copies in replicas.for_other_profiles(serialized, [sample.arrays for sample in outcome.passed]):
        sample, case, outputs = right[index]
        try:
            if text := copies.mismatch(executor, outputs, functools.partial(case.mismatch, names)):
                # The bounds were for other kernels, so the simulator has the last word.
                if reason := samples.too_large(reference.view, copies.sizes):
                    raise Error(f"{text}, and the simulator can't say more, since {reason}")
                for arrays in copies.batches():
                    if not passes(Sample(arrays, copies.sizes, sample.is_own), reference.expect(wanted, arrays)):
                        return outcome
        except Error as error:
            outcome.skipped.append(f"at {in_words(copies.sizes)}, {error}")
        else:
            outcome.replicated.append(copies.sizes)
    return outcome
