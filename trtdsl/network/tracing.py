"""`trace`, `from_onnx`, `calibrate` and `build`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from typing_extensions import Unpack

from .. import passes
from ..builder import BuildKeywords, BuildOptions
from ..core import dtypes, nesting
from ..core.signature import Input, is_example
from ..errors import CalibrationError
from ..frontends import onnx
from ..frontends.arguments import Argument, Arguments, check_inputs
from ..frontends.outputs import output_types
from ..frontends.precision import QUANTIZED, Precisions
from ..frontends.recorder import record
from ..graph import View
from ..nn import Module
from ..passes.calibration import Calibration, measure
from ..passes.rewrites import Rewrites, choose
from ..runtime import Engine
from .network import Network, TraceKeywords

_OPTIONS = [*TraceKeywords.__annotations__, *BuildKeywords.__annotations__, "batches", "method", "percentile"]


def trace(
    model: Callable[..., Any],
    *inputs: Any,
    precision: str = "fp32",
    module_precision: Mapping[str, str] | None = None,
    calibration: Any = None,
    output_dtype: Any = "float32",
    rewrites: Rewrites = True,
    **named: Argument,
) -> Network:
    """Runs a module, ours or torch's, or any function of tensors, and returns the network that it emitted.

    `inputs` and `named` are the model's arguments. Each `td.Input` or example array among them, also within lists
    and dicts, is an input of the network. Anything else is passed on as it is.
    `precision` is "fp32", "fp16", "bf16", "int8" or "fp8", and `module_precision` maps paths or patterns to others.
    The last two need `calibration`: batches of inputs, a `Calibration`, or its file.
    `output_dtype` is the type of float outputs, or a dict of types by the outputs' names.
    `rewrites` is True for those that are faster on this back end, False for none, a list of names, or a function
    that says for each `Site` whether to rewrite it.
    """
    call = Arguments.declare(model, inputs, named, _OPTIONS)
    return _trace(call, model, precision, module_precision, calibration, output_dtype, rewrites)


def _trace(
    call: Arguments,
    model: Any,
    precision: str,
    module_precision: Any,
    calibration: Any,
    output_dtype: Any,
    rewrites: Any,
    extra: passes.Pass | None = None,
) -> Network:
    precisions = Precisions(precision, module_precision or {})
    if precisions.names.isdisjoint(QUANTIZED) != (calibration is None):
        raise CalibrationError("precision int8 or fp8 and calibration= go together; give a few batches of real inputs")
    chosen, types = choose(rewrites), output_types(output_dtype)
    if isinstance(calibration, str | os.PathLike):
        calibration = Calibration.load(calibration)
    elif calibration is not None and not isinstance(calibration, Calibration):
        calibration = calibrate(model, *call.args, batches=calibration, **call.kwargs)
    traced = record(model, call, precisions, types)
    passes.run(traced, chosen, calibration, extra)
    arguments = {"model": model, "precision": precision, "module_precision": precisions.modules}
    arguments |= {"call": call, "calibration": calibration, "output_dtype": types, "rewrites": chosen}
    return Network(traced, _trace, arguments)


def from_onnx(source: str | os.PathLike[str] | bytes, *inputs: Input, rewrites: Rewrites = False) -> Network:
    """Parses an ONNX file, or its bytes, keeping its types. `inputs` give ranges to its dynamic axes, for building.

    `rewrites` is as for `trace`, and applies to the file's 16-bit layers.
    """
    check_inputs(inputs)
    return _parse(source, inputs, choose(rewrites))


def _parse(source: Any, inputs: Sequence[Input], rewrites: Rewrites, extra: passes.Pass | None = None) -> Network:
    passes.run(parsed := onnx.parse(source, inputs), choose(rewrites), extra=extra)
    return Network(parsed, _parse, {"source": source, "inputs": inputs, "rewrites": choose(rewrites)})


def calibrate(
    model: Callable[..., Any],
    *inputs: Any,
    batches: Any,
    method: str = "percentile",
    percentile: float = 99.999,
    **named: Argument,
) -> Calibration:
    """Measures a model's activations in the simulator, on the GPU where torch has one, a batch at a time.

    A batch is an array, a tuple of them or a dict by input name. `method` is "max", "percentile" or "entropy".
    """
    traced = record(model, Arguments.declare(model, inputs, named, _OPTIONS), Precisions("fp32", {}), dtypes.float32)
    traced.require_weights()
    return measure(View(traced.graph), batches, method, percentile)


class _Keywords(TraceKeywords, BuildKeywords, total=False): ...


@overload
def build(model: Callable[..., Any], *inputs: Any, **options: Unpack[_Keywords]) -> Engine: ...
@overload
def build(model: Callable[..., Any], *inputs: Any, precision: str = "fp32", **named: Argument) -> Engine: ...
def build(model: Callable[..., Any], *inputs: Any, **options: Any) -> Engine:
    """`trace`, then `build`, with the keyword arguments of both, and the model's own."""
    tracing = {name: options.pop(name) for name in list(options) if name not in BuildKeywords.__annotations__}
    checked = BuildOptions().changed(options)  # a wrong option shouldn't cost a calibration
    return trace(model, *inputs, **tracing).build(checked)


def _simulate(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module(array)`, in float32. Torch tensors give torch tensors, so that a torch model can hold the module."""
    arrays = [leaf for _, leaf in nesting.walk((args, kwargs)) if is_example(leaf)]
    net = _trace(Arguments.declare(module, args, kwargs), module, "fp32", None, None, "float32", False)
    result = net.simulate(*arrays)
    theirs = [array for array in arrays if hasattr(array, "untyped_storage")]
    like = next((x for x in theirs if x.is_floating_point()), None)

    def as_theirs(array: Any) -> Any:
        tensor = dtypes.to_torch(array).to(theirs[0].device)
        return tensor.to(like.dtype) if like is not None and tensor.is_floating_point() else tensor

    return nesting.mapped(lambda x: None if x is None else as_theirs(x), result) if theirs else result


Module._simulate = _simulate
