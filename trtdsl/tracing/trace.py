"""`trace`: runs a model's forward once, emitting its layers."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import quantization
from ..builder import BuildOptions
from ..core import dtypes
from ..core.signature import Input, dims_of
from ..errors import ArgumentError, CalibrationError, Error, TraceError
from ..nn import Module
from ..ops.casts import convert
from ..quantization import Calibration, Quantizer
from ..rewrites import choose
from ..runtime import Engine
from .network import Network
from .precision import QUANTIZED, Precisions


def check_inputs(inputs: Sequence[Any]) -> None:
    for spec in inputs:
        if not isinstance(spec, Input):
            raise ArgumentError(f"declare each input as td.Input(name, shape), not as a {type(spec).__name__}")
    for kind, names in ("inputs", [s.name for s in inputs]), ("different Dims", [d.name for d in dims_of(inputs)]):
        if twice := {name for name in names if names.count(name) > 1}:
            raise ArgumentError(f"two {kind} are named {twice.pop()!r}")


def trace(
    model: Callable[..., Any],
    *inputs: Input,
    precision: str = "fp32",
    module_precision: Mapping[str, str] | None = None,
    calibration: Any = None,
    output_dtype: Any = "float32",
    rewrites: bool | Iterable[str] = True,
) -> Network:
    """Runs a module, or any function of tensors, once, and returns the network that it emitted.

    `precision` is "fp32", "fp16", "bf16", "int8" or "fp8", and `module_precision` maps paths or patterns to others.
    The last two need `calibration`: batches of inputs, a `Calibration`, or its file.
    `rewrites` is True for those that are faster on this back end, False for none, or a list of names.
    """
    precisions = Precisions(precision, module_precision or {})
    if bool(precisions.quantized) != (calibration is not None):
        raise CalibrationError("precision int8 or fp8 and calibration= go together; give a few batches of real inputs")
    if isinstance(calibration, str | os.PathLike):
        calibration = Calibration.load(calibration)
    elif calibration is not None and not isinstance(calibration, Calibration):
        calibration = calibrate(model, *inputs, batches=calibration)
    precisions.quantizers = {name: Quantizer(QUANTIZED[name], calibration.ranges) for name in precisions.quantized}
    chosen, float_type = choose(rewrites), dtypes.as_dtype(output_dtype)
    if float_type not in (dtypes.float32, dtypes.float16, dtypes.bfloat16):
        raise ArgumentError(f"output_dtype is the type of float outputs, so it can't be {float_type.name}")
    network = _run(Network(precisions, chosen, float_type), model, inputs)
    network.calibration = calibration
    settings = {"precision": precision, "module_precision": module_precision, "calibration": calibration}
    settings |= {"model": model, "output_dtype": float_type, "rewrites": chosen}
    network._trace_again = functools.partial(_again, inputs, settings)
    return network


def _again(inputs: Sequence[Input], settings: dict[str, Any], **changes: Any) -> Network:
    settings = settings | changes
    return trace(settings.pop("model"), *inputs, **settings)


def _run(network: Network, model: Any, inputs: Sequence[Input]) -> Network:
    check_inputs(inputs)
    if (
        isinstance(model, type)
        or not callable(model)
        or (hasattr(model, "state_dict") and not isinstance(model, Module))
    ):
        kind = "a class; create the model first" if isinstance(model, type) else f"a {type(model).__name__}"
        raise ArgumentError(f"trace takes a trtdsl.nn.Module (not torch's) or a function of tensors, but got {kind}")
    network.model = model
    if isinstance(model, Module):
        network.adopt(model, "")
    try:
        inspect.signature(model.forward if isinstance(model, Module) else model).bind(*inputs)
    except TypeError as error:
        raise ArgumentError(f"the model can't be called with {len(inputs)} inputs: {error}") from None
    tensors = [network.add_input(spec) for spec in inputs]
    try:
        result = model(*(convert(x, network.dtype) if x.is_floating_point() else x for x in tensors))
        network.form = network.mark(result)
    except Error as error:
        error.locate("")
        raise
    if not network.raw.num_outputs:
        raise TraceError("the model returned no tensor; does forward end in a return statement?")
    network.precisions.check_matched(call.path for call in network.module_calls)
    return network


def calibrate(
    model: Callable[..., Any], *inputs: Input, batches: Any, method: str = "percentile", percentile: float = 99.999
) -> Calibration:
    """Measures a model's activations in the simulator, on the GPU where torch has one, a batch at a time.

    A batch is an array, a tuple of them or a dict by input name. `method` is "max", "percentile" or "entropy".
    """
    import torch

    observer, precisions = Quantizer(), Precisions("fp32", {})
    precisions.quantizers = {"fp32": observer}
    network = _run(Network(precisions, frozenset(), dtypes.float32), model, inputs)
    if not observer.sites:
        raise CalibrationError("the model has no convolution or linear layer to quantize")
    # A site that is a network input is computed by no layer, so it gets one to be seen through.
    sites = {
        name: network.emit("identity", value.raw).value if value.raw.is_network_input else value
        for name, value in observer.sites.items()
    }
    wanted = [
        *network.raw_outputs(),
        *(value.raw for name, value in sites.items() if value is not observer.sites[name]),
    ]
    simulate = network.simulator(wanted, "cuda" if torch.cuda.is_available() else "cpu")
    return quantization.calibrate(simulate, inputs, sites, batches, method, percentile)


def build(model: Callable[..., Any], *inputs: Input, **options: Any) -> Engine:
    """`trace`, then `build`, with the keyword arguments of both."""
    tracing = {name: options.pop(name) for name in inspect.signature(trace).parameters if name in options}
    BuildOptions.of(options)  # a misspelt option shouldn't cost a calibration
    return trace(model, *inputs, **tracing).build(**options)
