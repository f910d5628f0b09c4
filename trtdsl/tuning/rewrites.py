"""`tune=True`: timing each site of a rewrite, with the layers around it, against the same without the rewrite."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence

from .. import builder, cuda
from ..builder import BuildOptions
from ..core import storage
from ..errors import BuildError
from ..graph import Node, Site, Trace, View
from ..graph.fingerprint import fingerprint
from ..passes.rewrites import NAMES, Choice, Judge
from ..runtime import Engine
from . import bench
from .surroundings import Surroundings


def fastest(
    trace: Trace, chosen: Choice, retrace: Callable[[Choice], Trace], options: BuildOptions
) -> tuple[Engine, Choice]:
    """The engine with the sites' winners, if that beats the engine as it was traced, at the Dims' `opt` sizes."""
    fitting = [(site.rewrite, applied) for site, applied in trace.sites.items()]
    device = str(cuda.device(options.device))
    key = storage.digest("sites", fingerprint(trace.graph).structure, fitting, device, options.key())
    if options.cache and (remembered := storage.recall(key)):
        choice = _only([Site(*site) for site in json.loads(remembered)])
        return builder.build(retrace(choice), options), choice
    engine, candidate = builder.build(trace, options), retrace(_Stopwatch(chosen, options))
    with contextlib.suppress(BuildError):  # a form that this TensorRT can't build has lost
        if candidate.sites != trace.sites and bench.fastest(engine, [rival := builder.build(candidate, options)]) == 0:
            trace, engine = candidate, rival
    winners = [site for site, applied in trace.sites.items() if applied]
    if options.cache:
        storage.remember(key, json.dumps(list(map(dataclasses.astuple, winners))).encode())
    return engine, _only(winners)


def _only(sites: Sequence[Site]) -> Choice:
    return set(sites).__contains__


class _Stopwatch(Judge):
    """A site that can't be timed alone, or that ties, stays as it was chosen. Equal sites are timed once."""

    def __init__(self, chosen: Choice, options: BuildOptions) -> None:
        self._chosen, self._options = chosen, options
        self._known: dict[str, float] = {}

    def __call__(self, site: Site) -> bool:
        return self._chosen(site)

    def judge(self, site: Site, view: View, nodes: Sequence[Node]) -> bool:
        with contextlib.suppress(*bench.NOT_ALONE):
            surroundings = Surroundings(view, nodes)
            key = storage.digest("rewrite", site.rewrite, surroundings.recipe(), str(cuda.device(self._options.device)))
            if key not in self._known:
                remembered = self._options.cache and storage.recall(key)
                self._known[key] = float(remembered or self._gain(site, surroundings))
                if self._options.cache and not remembered:
                    storage.remember(key, str(self._known[key]).encode())
            if not bench.MARGIN <= self._known[key] <= 1 / bench.MARGIN:
                return self._known[key] > 1
        return self._chosen(site)

    def _gain(self, site: Site, surroundings: Surroundings) -> float:
        """How many times as fast the rewrite is. One that gives other numbers gains nothing."""
        later = NAMES[NAMES.index(site.rewrite) + 1 :]
        plain = surroundings.network(lambda other: other.rewrite in later and self._chosen(other))
        # A later rewrite may be what makes this one pay, as `pool_in_depth` does for `space_to_depth`.
        rewritten = surroundings.network(
            lambda other: (
                (other.rewrite, other.path) == (site.rewrite, site.path)
                or (other.rewrite in later and (self._chosen(other) or other not in plain.sites))
            )
        )
        if site.rewrite not in rewritten.rewrites:
            return 1
        with cuda.device(self._options.device):
            before, after = (bench.Bench(trace, self._options) for trace in (plain, rewritten))
            if not after.agree(after.results(after.enqueue), before.results(before.enqueue)):
                return 0
            return before.microseconds(before.enqueue) / after.microseconds(after.enqueue)
