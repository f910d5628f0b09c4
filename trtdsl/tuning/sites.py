"""Timing each fusion's kernels against TensorRT's own for its layers."""

import contextlib
import json
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from .. import cuda
from ..backend.datatypes import from_trt
from ..builder import BuildOptions
from ..core import storage
from ..core.signature import Input
from ..errors import Error
from ..graph import Tensor, Trace, View
from ..graph.excerpt import copy_between
from ..kernels import Fusion, Hardware, Shapes, Tiling, scheduling
from ..passes.rewrites import Choice
from ..plugins.program import Bound, Loaded, compiled, compiler_pool
from .bench import Bench, small_network

_TRIED = {"product": 5, "expansion": 3, "window": 3}  # tilings for a site, or else 2


class Timing(NamedTuple):
    """In microseconds. `tiling` is None if none of the kernels gave TensorRT's numbers."""

    tiling: Tiling | None
    own: float
    theirs: float


def hardware_of(device: cuda.Device) -> Hardware:
    sizes = map(device.attribute, ("MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
    return Hardware(device.capability, *sizes)


def site_network(view: View, shapes: Shapes, fusion: Fusion, rewrites: Choice) -> Trace:
    """The fusion's own layers, between its buffers as the kernel has them, at the usual batch."""
    buffers = scheduling.inputs_of([fusion])

    def emit(inputs: list[Tensor]) -> Sequence[Tensor]:
        given = {raw: buffer.restore(x) for buffer, x in zip(buffers, inputs) for raw in (buffer.raw, *buffer.twins)}
        wanted = [buffer.raw for buffer in fusion.outputs]
        results = copy_between(view, given, wanted, inputs[0].network, lambda raw: shapes.at(raw, shapes.usual))
        return [buffer.store(result) for buffer, result in zip(fusion.outputs, results)]

    specs = [
        Input(
            f"x{number}{buffer.suffix}",
            (shapes.at(buffer.raw, shapes.usual)[0], *buffer.declared[1:]),
            from_trt(buffer.raw.dtype),
        )
        for number, buffer in enumerate(buffers)
    ]
    return small_network(
        specs, [f"y{number}{each.suffix}" for number, each in enumerate(fusion.outputs)], emit, rewrites
    )


def timings(
    view: View, shapes: Shapes, fusions: Sequence[Fusion], rewrites: Choice, options: BuildOptions
) -> list[Timing]:
    """Equal sites are timed once, and remembered. The kernels compile on other threads meanwhile."""
    device = cuda.device(options.device)
    hardware, keys = hardware_of(device), []
    known: dict[str, Timing] = {}
    pending: dict[str, tuple[Fusion, dict[Tiling, Future[bytes]]]] = {}
    with compiler_pool() as pool, device:
        for fusion in fusions:
            count = fusion.count // shapes.batch * shapes.usual
            tilings = fusion.tilings(count, hardware)[: _TRIED.get(fusion.kind, 2)]
            sources = [fusion.write(tiling, hardware).source for tiling in tilings]
            keys.append(key := storage.digest("site", sources, count, str(device), options.key()))
            if key not in known and options.cache and (remembered := storage.recall(key)):
                tiling, *times = json.loads(remembered)
                known[key] = Timing(tiling and tuple(tiling), *times)
            elif key not in known and key not in pending:
                jobs = (pool.submit(compiled, source, device.capability) for source in sources)
                pending[key] = fusion, dict(zip(tilings, jobs))
        for key, (fusion, compiling) in pending.items():
            known[key] = Timing(None, math.inf, 0)
            with contextlib.suppress(Error):  # layers that TensorRT can't run alone stay as they are
                bench = Bench(site_network(view, shapes, fusion, rewrites), options)
                ready = [tiling for tiling, job in compiling.items() if not job.exception()]
                known[key] = _timing(bench, fusion, ready, shapes, device)
                if options.cache:
                    storage.remember(key, json.dumps(known[key]).encode())
    return [known[key] for key in keys]


def _timing(bench: Bench, fusion: Fusion, tilings: Sequence[Tiling], shapes: Shapes, device: cuda.Device) -> Timing:
    layout, theirs, expected = bench.layout, bench.microseconds(bench.enqueue), bench.results(bench.enqueue)
    ports, best = (
        [bench.address(buffer) for buffer in (*layout.inputs, *layout.outputs)],
        Timing(None, math.inf, theirs),
    )
    for tiling in tilings:
        program = scheduling.program({fusion: tiling}, fusion.outputs, shapes, hardware_of(device))
        (launch,) = Bound(Loaded(program, device), layout.shapes, ports, 0).launches
        if (time := bench.microseconds(lambda stream: launch(stream, True))) < best.own:  # noqa: B023
            sides = bench.results(lambda stream: launch(stream, False)), expected  # noqa: B023
            channels = ([rows[..., each.positions] for rows, each in zip(side, fusion.outputs)] for side in sides)
            best = Timing(tiling, time, theirs) if bench.agree(*channels) else best
    return best
