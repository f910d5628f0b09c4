"""`kernels=True`: choosing the sites that get our own kernels."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence

from .. import builder, cuda, kernels
from ..builder import BuildOptions
from ..core import storage
from ..errors import BuildError, ShapeError, UnsupportedError
from ..graph import Trace, View
from ..graph.fingerprint import fingerprint
from ..kernels import Fusion, Shapes, Tiling
from ..kernels.source import templates
from ..passes import Pass
from ..passes.rewrites import Choice
from ..runtime import Engine
from . import bench, sites
from .sites import Timing

Retrace = Callable[[Pass], Trace]  # traces the model again, with one more pass before the rewrites
Selection = list[Tiling | None]  # for each fusion

_SPLITS = (5.0, 25.0)  # microseconds that a program may cost beyond its kernels; the whole engines' race decides
_MOST_PROGRAMS = 24  # each is another plan to build


def fastest(trace: Trace, plain: Engine, rewrites: Choice, retrace: Retrace, options: BuildOptions) -> Engine:
    """An engine with kernels, if one beats the plain engine."""
    device = cuda.device(options.device)
    key = storage.digest("kernels", fingerprint(trace.graph).structure, templates(), str(device), options.key())
    if options.cache and (remembered := storage.recall(key)):
        selection = json.loads(remembered)
        return builder.build(substituted(retrace, lambda *_: selection, options), options) if selection else plain
    candidates: list[Selection] = []

    def time_sites(view: View, shapes: Shapes, fusions: list[Fusion]) -> Selection:
        candidates.extend(selections(view, fusions, sites.timings(view, shapes, fusions, rewrites, options)))
        return candidates[0] if candidates else []

    first, rivals = substituted(retrace, time_sites, options), {}
    for selection in candidates:
        with contextlib.suppress(BuildError, ShapeError, UnsupportedError):  # what can't be split so has lost
            candidate = first if selection is candidates[0] else substituted(retrace, lambda *_: selection, options)  # noqa: B023
            rivals[json.dumps(selection)] = builder.build(candidate, options)
    winner = bench.fastest(plain, rivals) if rivals else None
    if options.cache:
        storage.remember(key, (winner or "[]").encode())
    return rivals[winner] if winner else plain


def substituted(
    retrace: Retrace, select: Callable[[View, Shapes, list[Fusion]], Selection], options: BuildOptions
) -> Trace:
    def substitute(view: View) -> None:
        fusions = kernels.find(view, shapes := kernels.settled(view))
        chosen = {fusion: tuple(tiling) for fusion, tiling in zip(fusions, select(view, shapes, fusions)) if tiling}
        kernels.substitute(view, shapes, chosen, sites.hardware_of(cuda.device(options.device)))

    return retrace(substitute)


def selections(view: View, fusions: Sequence[Fusion], timings: Sequence[Timing]) -> list[Selection]:
    """A few that may win: the best by the sites' times for each cost of a split, and one with every kernel."""
    usable = {fusion: timing for fusion, timing in zip(fusions, timings) if timing.tiling}
    for whole in [fusion for fusion in usable if fusion.parts]:
        apart = [usable.get(part, Timing(None, math.inf, 0)) for part in whole.parts]
        for loser in whole.parts if usable[whole].own < sum(timing.own for timing in apart) else [whole]:
            usable.pop(loser, None)
    numbers, found = kernels.regions(view, usable), []

    def programs(chosen: Sequence[Fusion]) -> int:
        return len(set(kernels.regions(view, chosen).values()))

    for split in _SPLITS:
        while programs(chosen := _cheapest(usable, numbers, split)) > _MOST_PROGRAMS:
            split *= 1.5
        found.append(chosen)
    # Alone, a site gains nothing from running beside others.
    if programs(list(usable)) <= _MOST_PROGRAMS and sum(t.own - 1.1 * t.theirs for t in usable.values()) < 0:
        found.append(list(usable))
    distinct = dict.fromkeys(tuple(chosen) for chosen in found if chosen)
    return [[usable[fusion].tiling if fusion in chosen else None for fusion in fusions] for chosen in distinct]


def _cheapest(timings: Mapping[Fusion, Timing], numbers: Mapping[Fusion, int], split: float) -> list[Fusion]:
    """The fusions to take, where each run of them within one program costs `split`."""
    inside: tuple[float, list[Fusion]] = float("inf"), []
    outside: tuple[float, list[Fusion]] = 0.0, []
    number = 0
    for fusion in sorted(timings, key=numbers.__getitem__):
        either = min(inside, outside, key=lambda each: each[0])
        starting = either[0] + split, either[1]
        cost, taken = inside if numbers[fusion] == number and inside[0] < starting[0] else starting
        inside, outside = (
            (cost + timings[fusion].own, [*taken, fusion]),
            (either[0] + timings[fusion].theirs, either[1]),
        )
        number = numbers[fusion]
    return min(inside, outside, key=lambda each: each[0])[1]
