"""`tune=True`: timing the rewrites on the local GPU, and remembering the winners."""

import json
from collections.abc import Callable, Collection

from .. import builder, cuda
from ..builder import BuildOptions
from ..core import storage
from ..errors import BuildError
from ..graph import Trace
from ..graph.fingerprint import fingerprint
from ..passes.rewrites import Choice, Rewrites, choose
from ..runtime import Engine, timing

_MARGIN = 0.99  # a change has to win by more than the noise


def fastest(
    trace: Trace, rewrites: Rewrites, retrace: Callable[..., Trace], options: BuildOptions
) -> tuple[Engine, Choice]:
    """Flips each rewrite that fits the model in turn, keeping the flips that win at the Dims' `opt` sizes."""
    chosen, prints = choose(rewrites), fingerprint(trace.graph)

    def flipping(names: Collection[str]) -> Choice:
        return lambda site: bool(chosen(site)) != (site.rewrite in names)

    fitting = [(site.rewrite, applied) for site, applied in trace.sites.items()]
    key = storage.digest("flips", prints.structure, fitting, str(cuda.device(options.device)), options.key())
    if options.cache and (remembered := storage.recall(key)):
        choice = flipping(json.loads(remembered))
        return builder.build(retrace(rewrites=choice), options), choice
    engine, flips, tried = builder.build(trace, options), list[str](), set[str]()
    while untried := sorted({site.rewrite for site in trace.sites} - tried):
        tried.add(untried[0])
        candidate = retrace(rewrites=flipping([*flips, untried[0]]))
        try:
            rival = builder.build(candidate, options)
        except BuildError:  # a form that this TensorRT can't build has lost
            continue
        old, new = timing.race([engine.replayer(), rival.replayer()])
        if new < old * _MARGIN:
            trace, engine, flips = candidate, rival, [*flips, untried[0]]
    if options.cache:
        storage.remember(key, json.dumps(flips).encode())
    return engine, flipping(flips)
