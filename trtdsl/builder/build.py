"""`build`: a network to plans and their description, through the engine cache."""

import contextlib
import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from .. import backend, cuda
from ..backend import layers, messages
from ..backend.datatypes import as_weights
from ..core import storage
from ..core.signature import Dim, corner
from ..errors import ArgumentError, BuildError, ShapeError
from ..graph.fingerprint import fingerprint
from ..plugins import failures
from ..runtime import Engine, files
from ..runtime.serialized import SerializedEngine, Stage
from . import split, tuning
from .options import BuildOptions
from .progress import supervise

Ranges = Sequence[Mapping[str, list[tuple[int, ...]]]]  # for each profile, each tensor's min, opt and max shape


def build(network: Any, options: BuildOptions) -> Engine:
    network.claim()
    network.require_weights()
    options.check(network.builder, network.precisions.quantized)
    if options.tune:
        return tuning.fastest(network, options, build)
    profiles, prints = options.ranges(network.inputs), fingerprint(network)
    cacheable = options.cache and options.configure is None and prints.whole
    key = storage.digest("engine", prints.whole, options.key())
    cached = storage.recall(key) if cacheable else None
    plans, stages = files.unpack_plans(cached) if cached else _build_pieces(network, options, profiles)
    if cacheable and not cached:
        storage.remember(key, files.pack_plans(plans, stages))
    serialized = SerializedEngine(
        plans=plans,
        stages=stages,
        inputs=list(network.inputs),
        outputs=network.outputs,
        form=network.output_form(),
        profiles=profiles,
        kernels=[call.kernel for call in network.node_calls],
        plugins=list(network.required_plugins),
        modules={name: origin.path for name, origin in network.origins.items()},
        precision=network.precision,
        rewrites=sorted(network.fitting & network.rewrites),
        target=options.target(),
        structure=prints.structure if options.refittable else None,
    )
    engine = Engine(serialized, options.device)
    engine.from_cache = bool(cached)
    if options.refittable:
        engine.weights_from = functools.partial(_weights_from, network)
    return engine


def _weights_from(network: Any, checkpoint: Any) -> Any:
    """The network as it is with other weights. Tracing again takes them through every fold and rewrite."""
    if not hasattr(network.model, "load"):
        raise ArgumentError("this engine wasn't built from a Module, so pass refit a network that td.trace made")
    return network.retrace(model=copy.deepcopy(network.model).load(checkpoint))


def _build_pieces(network: Any, options: BuildOptions, profiles: list[list[Dim]]) -> tuple[list[bytes], list[Stage]]:
    raw = network.raw
    if options.refittable:
        for (layer, attribute), array in network.buffers.items():
            if array.size:
                raw.set_weights_name(as_weights(array), f"{layer}.{attribute}")
    inputs = layers.inputs(raw)
    if not any(call.splits for call in network.node_calls):
        return [_plan(network, options, _ranges(network, profiles, {t.name: t for t in inputs}))], [Stage(plan=0)]
    pieces = split.cut(network)
    tensors = {t.name: t for t in inputs} | {split.carried(n): t for piece in pieces for n, t in piece.takes.items()}
    ranges = _ranges(network, profiles, tensors)
    plans: list[bytes] = []
    stages = []
    for index, piece in enumerate(pieces):
        if piece.gives:
            with split.isolated(network, piece):
                plans.append(_plan(network, options, ranges))
            stages.append(Stage(plan=len(plans) - 1, carried={split.carried(name): name for name in piece.takes}))
        if call := piece.node:
            stages.append(
                Stage(kernel=index, inputs=[t.name for t in call.inputs], outputs=[t.name for t in call.outputs])
            )
    return plans, stages


def _ranges(network: Any, profiles: list[list[Dim]], tensors: Mapping[str, Any]) -> Ranges:
    """The shapes of these tensors at each profile's corners, at which the whole network has to be valid."""
    result = []
    for dims in profiles if profiles[0] else ():
        shapes: dict[str, list[tuple[int, ...]]] = {name: [] for name in tensors}
        for which in ("min", "opt", "max"):
            with network.fixed(corner(dims, which)):
                _check_valid(network, corner(dims, which))
                for name, tensor in tensors.items():
                    shapes[name].append(tuple(tensor.shape))
        result.append(shapes)
    return result


def _valid(tensors: Sequence[Any]) -> bool:
    try:
        for tensor in tensors:
            len(tensor.shape)
    except (RuntimeError, ValueError):
        return False
    return True


def _check_valid(network: Any, sizes: Mapping[str, int]) -> None:
    """TensorRT only warns of a profile whose smallest or largest shapes can't run."""
    if _valid(network.raw_outputs()):
        return
    messages.take_errors()
    layer = next(layer for layer in layers.walk(network.raw) if not _valid(layers.outputs(layer)))
    given = " and ".join(str(tuple(t.shape)) for t in layers.reads(layer) if _valid([t]))
    where = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    error = ShapeError(f"with {where}, the layer {layer.name} can't take {given}: {messages.take_errors()}")
    _, error.module, error.location = network.origins[layer.name]
    raise error


def _plan(network: Any, options: BuildOptions, ranges: Ranges) -> bytes:
    builder, raw = network.builder, network.raw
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
        storage.digest("timings", backend.release(), options.target())
        if options.cache and not backend.compiles_just_in_time()
        else None
    )
    if timings:
        config.set_timing_cache(config.create_timing_cache(storage.recall(timings) or b""), False)

    def work() -> tuple[Any, str]:
        if options.configure:  # last, so that it can replace anything, the progress monitor too
            options.configure(config)
        with cuda.device(options.device) if options.needs_gpu() else contextlib.nullcontext():
            plan = builder.build_serialized_network(raw, config)
        failures.raise_pending()
        return plan, messages.take_errors()

    plan, errors = supervise(config, work, options.progress)
    if plan is None:
        raise network.blame(BuildError(f"{backend.release()} can't build this network: {errors}"), errors)
    if timings:
        storage.remember(timings, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)
