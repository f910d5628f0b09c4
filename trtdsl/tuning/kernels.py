"""`kernels=True`: choosing the sites that get our own kernels."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence

from .. import builder, cuda, kernels
from ..builder import BuildOptions
from ..core import storage
from ..graph import Trace, View
from ..graph.fingerprint import fingerprint
from ..kernels import Fusion, Shapes, Tiling
from ..passes import Pass
from ..passes.rewrites import Choice
from ..runtime import Engine
from . import bench, sites
from .sites import Timing

Retrace = Callable[[Pass], Trace]  # traces the model again, with one more pass before the rewrites
Selection = list[Tiling | None]  # for each fusion

_SPLITS = (5.0, 25.0)  # microseconds that a program may cost beyond its kernels; the whole engines' race decides
_MOST_PROGRAMS = 24  # each is another plan to build


def fastest(
    trace: Trace, plain: Engine, rewrites: Choice, retrace: Retrace, options: BuildOptions
) -> tuple[Engine, Trace] | None:
    """An engine with kernels and its network, if one beats the plain engine."""
    device, candidates, key = cuda.device(options.device), list[Selection](), ""
    winner: Selection | None = None  # from the cache; it is empty if the plain engine won

    def time_sites(view: View, shapes: Shapes, fusions: list[Fusion]) -> Selection:
        nonlocal key, winner
        candidates.extend(selections(view, fusions, sites.timings(view, shapes, fusions, rewrites, options)))
        key = storage.digest("kernels", fingerprint(trace.graph).structure, candidates, str(device), options.key())
        winner = json.loads(found) if options.cache and (found := storage.recall(key)) else None
        return next(each for each in (winner, *candidates, []) if each is not None)

    first = _substituted(retrace, time_sites, device)
    if winner is not None:
        return (builder.build(first, options), first) if winner else None
    rivals: list[tuple[Selection, Engine, Trace]] = []
    for selection in candidates:
        with contextlib.suppress(*bench.NOT_ALONE):  # what can't be split so has lost
            network = first if selection is candidates[0] else _substituted(retrace, selection, device)
            (engine := builder.build(network, options)).replayer()
            rivals.append((selection, engine, network))
    best = bench.fastest(plain, [engine for _, engine, _ in rivals]) if rivals else None
    if options.cache:
        storage.remember(key, json.dumps([] if best is None else rivals[best][0]).encode())
    return None if best is None else rivals[best][1:]


def _substituted(retrace: Retrace, select: Selection | Callable[..., Selection], device: cuda.Device) -> Trace:
    """`select` may be a function of the view, its shapes and its fusions."""

    def substitute(view: View) -> None:
        shapes = kernels.settled(view)
        fusions = kernels.find(view, shapes)
        selection = select(view, shapes, fusions) if callable(select) else select
        chosen = {fusion: tuple(tiling) for fusion, tiling in zip(fusions, selection) if tiling}
        kernels.substitute(view, shapes, chosen, sites.hardware_of(device))

    return retrace(substitute)


def selections(view: View, fusions: Sequence[Fusion], timings: Sequence[Timing]) -> list[Selection]:
    """A few that may win: the best by the sites' times for each cost of a split, and one with every kernel."""
    usable = {fusion: timing for fusion, timing in zip(fusions, timings) if timing.tiling}
    gains = {
        pair: sum(usable.get(part, sites.UNFIT).own for part in pair.parts) - usable[pair].own
        for pair in usable
        if pair.parts
    }
    pairs = sorted((pair for pair in gains if gains[pair] > 0), key=lambda pair: -gains[pair])
    kept = kernels.exclusive([*pairs, *(fusion for fusion in usable if not fusion.parts)])
    usable = {fusion: timing for fusion, timing in usable.items() if fusion in kept}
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
    # The cheapest way so far that ends on a kernel, and the cheapest that ends on TensorRT's layers.
    inside: tuple[float, list[Fusion]] = math.inf, []
    outside: tuple[float, list[Fusion]] = 0.0, []
    number = 0
    for fusion in sorted(timings, key=numbers.__getitem__):
        either = min(inside, outside, key=lambda each: each[0])
        starting = either[0] + split, either[1]
        cost, taken = inside if numbers[fusion] == number and inside[0] < starting[0] else starting
        inside = cost + timings[fusion].own, [*taken, fusion]
        outside = either[0] + timings[fusion].theirs, either[1]
        number = numbers[fusion]
    return min(inside, outside, key=lambda each: each[0])[1]
