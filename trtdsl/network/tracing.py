"""`trace`, `from_onnx`, `calibrate` and `build`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast, overload

from typing_extensions import Unpack

from .. import passes
from ..builder import BuildKeywords, BuildOptions
from ..core import dtypes, nesting
from ..core.signature import Input, is_example
from ..errors import ArgumentError, CalibrationError
from ..frontends import onnx
from ..frontends.arguments import Argument, Arguments, check_inputs
from ..frontends.outputs import output_types
from ..frontends.precision import QUANTIZED, Precisions
from ..frontends.recorder import record
from ..graph import Trace, View
from ..nn import Module
from ..passes.calibration import PERCENTILE, Calibration, measure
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
    chosen, types = choose(rewrites), output_types(output_dtype)
    calibration = _calibrated(calibration, precisions.names, lambda: _in_fp32(model, call))
    traced = record(model, call, precisions, types, calibration.ranges if calibration else {})
    passes.run(traced, chosen, extra)
    arguments = {"model": model, "precision": precision, "module_precision": precisions.modules}
    arguments |= {"call": call, "calibration": calibration, "output_dtype": types, "rewrites": chosen}
    return Network(traced, _trace, arguments)


def _calibrated(given: Any, precisions: Collection[str], in_fp32: Callable[[], Trace]) -> Calibration | None:
    if set(precisions).isdisjoint(QUANTIZED) != (given is None):
        raise CalibrationError("precision int8 or fp8 and calibration= go together; give a few batches of real inputs")
    if isinstance(given, str | os.PathLike):
        return Calibration.load(given)
    return given if isinstance(given, Calibration | None) else measure(View(in_fp32().graph), given)


def _in_fp32(model: Any, call: Arguments) -> Trace:
    traced = record(model, call, Precisions("fp32", {}), dtypes.float32)
    traced.require_weights()
    return traced


def from_onnx(
    source: onnx.Source,
    *inputs: Input,
    precision: str | None = None,
    module_precision: Mapping[str, str] | None = None,
    calibration: Any = None,
    output_dtype: Any = None,
    rewrites: Rewrites | None = None,
    nodes: onnx.Operators | None = None,
) -> Network:
    """The network of an ONNX file, or of its bytes. `inputs` give ranges to its dynamic axes, for building.

    It keeps the file's types and gets no rewrites, unless a precision is given. The options are then as for `trace`,
    and `module_precision` also takes the names of nodes.
    `nodes` maps operators to what computes them: a `CustomNode`, a `Plugin`, or any module or function of tensors.
    """
    check_inputs(inputs)
    rewrites = bool(precision or module_precision) if rewrites is None else rewrites
    return _parse(source, inputs, nodes or {}, precision, module_precision, calibration, output_dtype, rewrites)


def _parse(
    source: onnx.Source,
    inputs: Sequence[Input],
    nodes: onnx.Operators,
    precision: str | None,
    module_precision: Any,
    calibration: Any,
    output_dtype: Any,
    rewrites: Any,
    extra: passes.Pass | None = None,
) -> Network:
    modules, chosen = dict(module_precision or {}), choose(rewrites)
    types = None if output_dtype is None else output_types(output_dtype)
    names = Precisions(precision or "fp32", modules).names
    calibration = _calibrated(calibration, names, lambda: onnx.record(source, inputs, nodes, "fp32"))
    if precision or modules or nodes or types is not None:
        parsed = onnx.record(
            source, inputs, nodes, precision, modules, types, calibration.ranges if calibration else {}
        )
    else:
        parsed = onnx.parse(source, inputs)
    passes.run(parsed, chosen, extra)
    arguments = {"source": source, "inputs": inputs, "nodes": nodes, "calibration": calibration, "rewrites": chosen}
    arguments |= {"precision": parsed.precision if parsed.precisions else None, "module_precision": modules}
    return Network(parsed, _parse, arguments | {"output_dtype": types})


def calibrate(
    model: Callable[..., Any] | onnx.Source,
    *inputs: Any,
    batches: Any,
    method: str = "percentile",
    percentile: float = PERCENTILE,
    **named: Argument,
) -> Calibration:
    """Measures a model's activations in the simulator, on the GPU where torch has one, a batch at a time.

    A batch is an array, a tuple of them or a dict by input name. `method` is "max", "percentile" or "entropy".
    The model may be an ONNX file, with `inputs` and `nodes=` as for `from_onnx`.
    """
    if not onnx.is_source(model):
        traced = _in_fp32(model, Arguments.declare(model, inputs, named, _OPTIONS))
    elif unknown := set(named) - {"nodes"}:
        raise ArgumentError(f"there is no option {min(unknown)!r} for calibrating an ONNX file")
    else:
        check_inputs(inputs)
        traced = onnx.record(model, inputs, cast(onnx.Operators, named.get("nodes") or {}), "fp32")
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
