"""The check that ends a build: the new engine against the simulator. docs/checking.md describes it."""

import contextlib
import dataclasses
import importlib.util
import json
import warnings
from collections.abc import Sequence

from .. import builder, cuda
from ..backend import layers
from ..builder import BuildOptions
from ..core import storage
from ..errors import CheckError, CheckWarning, Error, outside_level
from ..graph import Trace, View
from ..runtime import Engine, expected
from ..runtime.serialized import SerializedEngine
from . import samples, trial
from .reference import Reference
from .repair import Repair
from .samples import Sample
from .verdict import Retrace, Verdict, reach

__all__ = ["Repair", "check", "check_kernels", "own_samples"]


def own_samples(trace: Trace, options: BuildOptions) -> list[Sample]:
    """The user's batches. They are read before the build, so that a misfit costs none."""
    return [] if isinstance(options.check, bool) else samples.own(trace.graph.inputs, options.check)


def check(
    trace: Trace, engine: Engine, own: Sequence[Sample], options: BuildOptions, retrace: Retrace
) -> tuple[Engine, Repair]:
    """The engine, or one of a safer form and what was changed for it. It warns, or raises, as the verdict calls for."""
    verdict = _verdict(trace, engine, own, options, retrace)
    if verdict.kind == "refuted":
        raise CheckError(verdict.text)
    if verdict.repair:
        trace = retrace(verdict.repair)
        engine = builder.build(trace, options)
    return _with_verdict(trace, engine, own, options, verdict), verdict.repair


def check_kernels(
    trace: Trace, engine: Engine, built: Trace, own: Sequence[Sample], options: BuildOptions
) -> Engine | None:
    """The engine of a network with our own kernels, if it agrees with `trace`, which has the layers they replace."""
    verdict = _verdict(trace, engine, own, options, built)
    if verdict.kind == "wrong":
        warnings.warn(verdict.text, CheckWarning, outside_level())
        return None
    return _with_verdict(trace, engine, own, options, verdict)


def _with_verdict(
    trace: Trace, engine: Engine, own: Sequence[Sample], options: BuildOptions, verdict: Verdict
) -> Engine:
    if verdict.kind != "right":
        warnings.warn(verdict.text, CheckWarning, outside_level())
    stored = _expected(trace, own, engine.serialized) if options.store_expected else None
    engine.serialized = dataclasses.replace(engine.serialized, verdict=verdict.text.partition("\n")[0], expected=stored)
    return engine


def _verdict(
    trace: Trace, engine: Engine, own: Sequence[Sample], options: BuildOptions, retrace: Retrace | Trace
) -> Verdict:
    if options.check is False:
        return Verdict("right", "Not checked: the check was turned off")
    if reason := _cannot_run(options):
        # Building for other machines is ordinary. Only batches that serve no purpose deserve a warning.
        return Verdict("partial" if own and not options.store_expected else "right", f"Not checked: {reason}")
    serialized, device = engine.serialized, cuda.device(options.device)
    arrays = [part for sample in own for x in sample.arrays for part in (x.shape, x.tobytes())]
    kernels = [kernel.to_json() for kernel in serialized.kernels]
    key = storage.digest("verdict", *serialized.plans, kernels, str(device), cuda.driver_version(), *arrays)
    if options.cache and (remembered := storage.recall(key)):
        kind, text, (skipped, in_fp32) = json.loads(remembered)
        verdict = Verdict(kind, text, Repair(tuple(map(tuple, skipped)), tuple(in_fp32)))
        with contextlib.suppress(Error):  # the same plan may come from a network that can't be traced again
            if not verdict.repair or (callable(retrace) and retrace(verdict.repair)):
                return verdict
    try:
        verdict = reach(trace, serialized, own, options, retrace)
    except Error as error:
        return Verdict("partial", f"Not checked: {error}")
    except Exception as error:
        if not trace.graph.node_calls:
            raise
        # A Python kernel may refuse a made-up shape that the user's program never passes.
        return Verdict("partial", f"Not checked: running it raised {error!r}")
    # A custom node's reference may be what is wrong, and the key can't tell when it has been mended.
    if options.cache and (verdict.kind == "right" or not kernels):
        storage.remember(key, json.dumps([*verdict[:2], dataclasses.astuple(verdict.repair)]).encode())
    return verdict


def _cannot_run(options: BuildOptions) -> str | None:
    if reason := cuda.unavailable():
        return reason
    if not importlib.util.find_spec("torch"):
        return "the simulator needs torch, which isn't installed"
    device = cuda.device(options.device)
    if options.targets and not {"current", f"sm{device.capability}"} & set(options.targets):
        return f"it is built for {options.target()}, and this is {device}"
    return None


def _expected(trace: Trace, own: Sequence[Sample], serialized: SerializedEngine) -> str:
    """Results for `Engine.check`, with bounds from every noisy run, since no simulator will be there to widen them."""
    skipped: list[str] = []
    with contextlib.closing(Reference(View(trace.graph))) as reference:
        cases = [case for _, case in trial.cases(trace, reference, own, serialized, skipped)]
        for case in cases:
            reference.widen(layers.outputs(trace.graph.raw), case)
    if not cases:
        raise CheckError(f"there are no expected results to store: {skipped[0]}")
    for reason in skipped:
        warnings.warn(f"No expected results are stored {reason}", CheckWarning, outside_level())
    return expected.encode(cases)
