"""`tune=True`: timing the rewrites on the local GPU, and remembering the winners."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from .. import cuda
from ..core import storage
from ..errors import ArgumentError, BuildError
from ..graph.fingerprint import fingerprint
from ..runtime import Engine, timing
from .options import BuildOptions

_MARGIN = 0.99  # a change has to win by more than the noise


def fastest(network: Any, options: BuildOptions, build: Callable[[Any, BuildOptions], Engine]) -> Engine:
    """Flips each rewrite that fits the model in turn, keeping the flips that win at the Dims' `opt` sizes."""
    options, prints = dataclasses.replace(options, tune=False), fingerprint(network)
    if fingerprint(network.retrace()) != prints:
        raise ArgumentError("tune traces the model again, but the network or the model has changed since td.trace")
    key = storage.digest("tuned", prints.structure, str(cuda.device(options.device)), options.key())
    if options.cache and (remembered := storage.recall(key)):
        return build(network.retrace(rewrites=json.loads(remembered)), options)
    best, engine = network, build(network, options)
    tried: set[str] = set()
    while untried := sorted(best.fitting - tried):
        tried.add(untried[0])
        candidate = network.retrace(rewrites=best.rewrites ^ {untried[0]})
        try:
            rival = build(candidate, options)
        except BuildError:  # a form that this TensorRT can't build has lost
            continue
        old, new = timing.race([engine.replayer(), rival.replayer()])
        if new < old * _MARGIN:
            best, engine = candidate, rival
    if options.cache:
        storage.remember(key, json.dumps(sorted(best.rewrites)).encode())
    return engine
