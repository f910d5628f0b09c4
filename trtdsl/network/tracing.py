"""`trace`, `from_onnx`, `calibrate` and `build`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from .. import passes
from ..builder import BuildKeywords, BuildOptions
from ..core import dtypes
from ..core.signature import Input, dims_of
from ..errors import ArgumentError, CalibrationError
from ..frontends import onnx
from ..frontends.outputs import output_types
from ..frontends.precision import QUANTIZED, Precisions
from ..frontends.recorder import record
from ..graph import View
from ..passes.calibration import Calibration, measure
from ..passes.rewrites import Rewrites, choose
from ..runtime import Engine
from .network import Network, TraceKeywords


def _check_inputs(inputs: Sequence[Any]) -> None:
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
    rewrites: Rewrites = True,
) -> Network:
    """Runs a module, or any function of tensors, once, and returns the network that it emitted.

    `precision` is "fp32", "fp16", "bf16", "int8" or "fp8", and `module_precision` maps paths or patterns to others.
    The last two need `calibration`: batches of inputs, a `Calibration`, or its file.
    `output_dtype` is the type of float outputs, or a dict of types by the outputs' names.
    `rewrites` is True for those that are faster on this back end, False for none, a list of names, or a function
    that says for each `Site` whether to rewrite it.
    """
    _check_inputs(inputs)
    precisions = Precisions(precision, module_precision or {})
    if precisions.names.isdisjoint(QUANTIZED) != (calibration is None):
        raise CalibrationError("precision int8 or fp8 and calibration= go together; give a few batches of real inputs")
    chosen, types = choose(rewrites), output_types(output_dtype)
    if isinstance(calibration, str | os.PathLike):
        calibration = Calibration.load(calibration)
    elif calibration is not None and not isinstance(calibration, Calibration):
        calibration = calibrate(model, *inputs, batches=calibration)
    traced = record(model, inputs, precisions, types)
    passes.run(traced, chosen, calibration)
    arguments = {"model": model, "precision": precision, "module_precision": precisions.modules}
    return Network(traced, trace, arguments | {"calibration": calibration, "output_dtype": types, "rewrites": chosen})


def from_onnx(source: str | os.PathLike[str] | bytes, *inputs: Input, rewrites: Rewrites = False) -> Network:
    """Parses an ONNX file, or its bytes, keeping its types. `inputs` give ranges to its dynamic axes, for building.

    `rewrites` is as for `trace`, and applies to the file's 16-bit layers.
    """
    _check_inputs(inputs)
    chosen, parsed = choose(rewrites), onnx.parse(source, inputs)
    passes.run(parsed, chosen)
    return Network(parsed)


def calibrate(
    model: Callable[..., Any], *inputs: Input, batches: Any, method: str = "percentile", percentile: float = 99.999
) -> Calibration:
    """Measures a model's activations in the simulator, on the GPU where torch has one, a batch at a time.

    A batch is an array, a tuple of them or a dict by input name. `method` is "max", "percentile" or "entropy".
    """
    _check_inputs(inputs)
    traced = record(model, inputs, Precisions("fp32", {}), dtypes.float32)
    traced.require_weights()
    return measure(View(traced.graph), batches, method, percentile)


class _Keywords(TraceKeywords, BuildKeywords, total=False): ...


def build(model: Callable[..., Any], *inputs: Input, **options: Unpack[_Keywords]) -> Engine:
    """`trace`, then `build`, with the keyword arguments of both."""
    given: dict[str, Any] = dict(options)
    tracing = {name: given.pop(name) for name in TraceKeywords.__annotations__ if name in given}
    checked = BuildOptions().changed(given)  # a misspelt option shouldn't cost a calibration
    return trace(model, *inputs, **tracing).build(checked)
