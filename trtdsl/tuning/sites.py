"""Timing each fusion's kernels against TensorRT's own for its layers."""

import concurrent.futures
import contextlib
import functools
import itertools
import json
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from .. import cuda
from ..backend.datatypes import from_trt
from ..builder import BuildOptions
from ..builder.progress import counted
from ..core import storage
from ..core.signature import Input
from ..graph import Tensor, Trace, View
from ..graph.excerpt import copy_between
from ..kernels import Fusion, Hardware, Shapes, Tiling, scheduling
from ..kernels.buffers import Buffer
from ..passes.rewrites import Choice
from ..plugins.program import Loaded, compiled, compiler_pool
from .bench import NOT_ALONE, Bench, simulated, small_network

_TRIED = {"product": 5, "expansion": 3, "window": 3}  # tilings for a site, or else 2
_NEVER = 1e6  # microseconds, for layers that TensorRT gets wrong when they are cut out so


class Timing(NamedTuple):
    """In microseconds. `tiling` is None if none of the kernels gave the right numbers."""

    tiling: Tiling | None
    own: float
    theirs: float


UNFIT = Timing(None, math.inf, 0)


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

    def declared(number: int, buffer: Buffer) -> Input:
        shape = shapes.at(buffer.raw, shapes.usual)[0], *buffer.declared[1:]
        return Input(f"x{number}{buffer.suffix}", shape, from_trt(buffer.raw.dtype))

    names = [f"y{number}{buffer.suffix}" for number, buffer in enumerate(fusion.outputs)]
    return small_network(list(itertools.starmap(declared, enumerate(buffers))), names, emit, rewrites)


def timings(
    view: View, shapes: Shapes, fusions: Sequence[Fusion], rewrites: Choice, options: BuildOptions
) -> list[Timing]:
    """Equal sites are timed once, and remembered. The kernels compile on other threads meanwhile."""
    device = cuda.device(options.device)
    hardware, keys = hardware_of(device), []
    known: dict[str, Timing] = {}
    pending: dict[str, tuple[Fusion, list[Tiling], list[Future[bytes]]]] = {}
    with contextlib.ExitStack() as stack, device:
        stack.callback((pool := compiler_pool()).shutdown, cancel_futures=True)  # Ctrl-C needn't wait for them all
        for fusion in fusions:
            count = fusion.count // shapes.batch * shapes.usual
            tilings = fusion.tilings(count, hardware)[: _TRIED.get(fusion.kind, 2)]
            sources = [fusion.write(tiling, hardware).source for tiling in tilings]
            keys.append(key := storage.digest("site", sources, count, str(device), options.key()))
            if key in known or key in pending:
                continue
            if not tilings:
                known[key] = UNFIT
            elif options.cache and (remembered := storage.recall(key)):
                tiling, *times = json.loads(remembered)
                known[key] = Timing(tiling and tuple(tiling), *times)
            else:
                pending[key] = fusion, tilings, [pool.submit(compiled, each, device.capability) for each in sources]
        for key, (fusion, tilings, compiling) in counted(pending.items(), "Timing kernels", options.progress):
            try:
                bench = Bench(site_network(view, shapes, fusion, rewrites), options)
            except NOT_ALONE:
                known[key] = UNFIT
            else:
                concurrent.futures.wait(compiling)
                known[key] = _timing(bench, fusion, tilings, shapes, device)
            if options.cache:
                storage.remember(key, json.dumps(known[key]).encode())
    return [known[key] for key in keys]


def _timing(bench: Bench, fusion: Fusion, tilings: Sequence[Tiling], shapes: Shapes, device: cuda.Device) -> Timing:
    ports = [bench.address(buffer) for buffer in (*bench.layout.inputs, *bench.layout.outputs)]

    def channels(results: list[np.ndarray]) -> list[np.ndarray]:
        return [rows[..., buffer.positions] for rows, buffer in zip(results, fusion.outputs)]

    best, theirs = UNFIT._replace(theirs=bench.microseconds(bench.enqueue)), channels(bench.results(bench.enqueue))
    truth = functools.cache(lambda: channels(simulated(bench.trace)))  # slow, so it only settles a disagreement
    for tiling in tilings:
        program = scheduling.program({fusion: tiling}, fusion.outputs, shapes, hardware_of(device))
        (launch,) = Loaded(program, device).launches(bench.layout.shapes, ports, 0)
        if (time := bench.microseconds(functools.partial(launch, is_early=True))) >= best.own:
            continue
        if bench.agree(own := channels(bench.results(launch)), theirs):
            best = Timing(tiling, time, best.theirs)
        elif bench.agree(own, truth()):
            best = Timing(tiling, time, best.theirs if bench.agree(theirs, truth()) else _NEVER)
    return best
