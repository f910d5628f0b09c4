"""`build`: a trace to plans and their description, through the engine cache."""

import contextlib
import re
import warnings
from typing import Any

from .. import backend, cuda
from ..backend import layers, messages
from ..backend.datatypes import as_weights
from ..core import storage
from ..core.signature import Dim
from ..errors import BuildError, PluginError, outside_level
from ..graph import Graph, Trace, View
from ..graph.fingerprint import fingerprint
from ..graph.graph import located
from ..graph.weights import unsound
from ..passes.splitting import split
from ..plugins import failures
from ..plugins.program import Program
from ..runtime import Engine, files, refit
from ..runtime.serialized import SerializedEngine, Stage
from .options import BuildOptions
from .profiles import Ranges, choices, padded_batch, ranges_of
from .progress import supervise
from .turns import turn


def build(trace: Trace, options: BuildOptions) -> Engine:
    graph = trace.graph
    trace.require_weights()
    if refused := next((call for call in graph.node_calls if call.refusal), None):
        raise located(PluginError(refused.refusal), refused.origin)
    if fault := unsound(trace):
        warnings.warn(fault, stacklevel=outside_level())
    options.validate(trace)
    prints, (profiles, *fewer) = fingerprint(graph), choices(graph, options)
    try:
        plans, stages, from_cache = _cached_pieces(graph, options, profiles, prints.whole)
    except BuildError:
        if not fewer:
            raise
        plans, stages, from_cache = _cached_pieces(graph, options, profiles := fewer[0], prints.whole)
    serialized = SerializedEngine(
        plans=plans,
        stages=stages,
        inputs=list(graph.inputs),
        outputs=trace.outputs,
        form=trace.output_form(),
        profiles=profiles,
        kernels=[call.kernel for call in graph.node_calls],
        plugins=list(graph.required_plugins),
        modules={layer.name: origin.scope.path for layer, origin in graph.walk()},
        precision=trace.precision,
        rewrites=trace.rewrites,
        target=_target(graph, options),
        structure=refit.MARK + prints.structure if options.refittable else None,
        dla_core=options.dla_core,
        batch=padded_batch(graph, profiles),
        allow_code=True,
    )
    engine = Engine(serialized, options.device)
    engine.from_cache = from_cache
    return engine


def _target(graph: Graph, options: BuildOptions) -> str:
    programs = [call.kernel for call in graph.node_calls if isinstance(call.kernel, Program)]
    return f"GPUs of sm{programs[0].capability}" if programs and not options.needs_gpu() else options.target()


def _cached_pieces(
    graph: Graph, options: BuildOptions, profiles: list[list[Dim]], checksum: str | None
) -> tuple[list[bytes], list[Stage], bool]:
    """The plans, their stages, and whether they came from the cache."""
    cacheable = options.cache and options.configure is None and checksum
    key = storage.digest("engine", checksum, options.key(), profiles)
    if cached := cacheable and storage.recall(key):
        return *files.unpack_plans(cached), True
    plans, stages = _build_pieces(graph, options, profiles)
    if cacheable:
        storage.remember(key, files.pack_plans(plans, stages))
    return plans, stages, False


def _build_pieces(graph: Graph, options: BuildOptions, profiles: list[list[Dim]]) -> tuple[list[bytes], list[Stage]]:
    tensors = {raw.name: raw for raw in layers.inputs(graph.raw)}
    if not any(call.splits for call in graph.node_calls):
        return [_plan(graph, graph.raw, options, ranges_of(graph, profiles, tensors))], [Stage(plan=0)]
    pieces = split(View(graph))
    ranges = ranges_of(graph, profiles, tensors | {name: raw for piece in pieces for raw, name in piece.takes.items()})
    plans: list[bytes] = []
    stages = []
    for piece in pieces:
        if piece.gives:
            carried = {name: raw.name for raw, name in piece.takes.items() if name != raw.name}
            stages.append(Stage(plan=len(plans), carried=carried))
            plans.append(_plan(graph, piece.network(graph), options, ranges))
        if call := piece.call:
            inputs, outputs = call.input_names, [raw.name for raw in call.outputs]
            stages.append(Stage(kernel=graph.node_calls.index(call), inputs=inputs, outputs=outputs))
    return plans, stages


def _plan(graph: Graph, raw: Any, options: BuildOptions, ranges: Ranges) -> bytes:
    """The plan for an INetworkDefinition: the graph's own, or a piece of it."""
    if options.refittable:
        for name, array in refit.named_weights(graph).items():
            raw.set_weights_name(as_weights(array), name)
        messages.take_errors()  # of weights that lie in another piece
    builder = graph.builder
    config = builder.create_builder_config()
    options.apply(config)
    for shapes in ranges:
        profile = builder.create_optimization_profile()
        for tensor in layers.inputs(raw):
            if -1 in tuple(tensor.shape):
                # A node's output may shrink as a Dim grows.
                sizes = list(zip(*shapes[tensor.name]))
                profile.set_shape(tensor.name, list(map(min, sizes)), shapes[tensor.name][1], list(map(max, sizes)))
        config.add_optimization_profile(profile)
    # Timings belong to one GPU. RTX takes none at build time.
    timings = (
        storage.digest("timings", backend.release(), options.target(), str(cuda.device(options.device)))
        if options.cache and not backend.compiles_just_in_time()
        else None
    )
    if timings:
        with cuda.device(options.device):
            _start_from(config, storage.recall(timings) or b"")

    def work() -> tuple[Any, str]:
        if options.configure:  # last, so that it can replace anything, the progress monitor too
            options.configure(config)
        device = cuda.device(options.device) if options.needs_gpu() else contextlib.nullcontext()
        with turn(backend.targets_of(config)), device:
            plan = builder.build_serialized_network(raw, config)
        failures.raise_pending()
        return plan, messages.take_errors()

    plan, errors = supervise(config, work, options.progress)
    if plan is None:
        raise graph.blame(BuildError(_failure(graph, options, errors)), errors)
    if timings:
        storage.remember(timings, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)


def _start_from(config: Any, timings: bytes) -> None:
    """TensorRT refuses timings from another device, even one of the same name. Then the build starts without any."""
    for content in timings, b"":
        if (cache := config.create_timing_cache(content)) is not None and config.set_timing_cache(cache, False):
            break
    messages.take_errors()


def _failure(graph: Graph, options: BuildOptions, errors: str) -> str:
    """TensorRT's errors, after their cause where that is a lack of memory."""
    head = f"{backend.release()} can't build this network"
    if not re.search("workspace|OutOfMemory|out of memory|bad_alloc", errors, re.IGNORECASE):
        return f"{head}: {errors}"
    if options.workspace is not None:
        return f"{head} within workspace={options.workspace} bytes; raise `workspace`, or leave it out\n{errors}"
    inputs = "; ".join(map(str, graph.inputs[:4]))
    return f"{head} in the memory that there is; lower the batch or other sizes of {inputs}\n{errors}"
