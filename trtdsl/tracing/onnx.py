"""`from_onnx`: TensorRT's own parser, giving the same kind of network as `trace`."""

import os
from pathlib import Path
from typing import Any

from ..backend import layers, messages, trt
from ..backend.datatypes import from_trt
from ..core import dtypes
from ..core.signature import UNBOUNDED, Dim, Input, show
from ..errors import ArgumentError, ShapeError, UnsupportedError
from .network import Network
from .precision import Precisions
from .trace import check_inputs


def from_onnx(source: str | os.PathLike[str] | bytes, *inputs: Input) -> Network:
    """Parses an ONNX file, or its bytes, keeping its types. `inputs` give ranges to its dynamic axes, for building."""
    check_inputs(inputs)
    network = Network(Precisions("fp32", {}), frozenset(), dtypes.float32)
    parser = trt.OnnxParser(network.raw, messages.logger())
    network.plugins.append(parser)  # it owns the weights
    if isinstance(source, bytes):
        parsed = parser.parse(source)
    else:
        path = Path(source).expanduser()
        try:
            parsed = parser.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    messages.take_errors()
    if not parsed or not network.raw.num_outputs:
        reasons = [_reason(parser.get_error(index)) for index in range(min(parser.num_errors, 3))]
        raise UnsupportedError(
            f"TensorRT's ONNX parser refuses this model: {'; '.join(reasons) or 'it has no outputs'}"
        )
    given = {spec.name: spec for spec in inputs}
    for raw in layers.inputs(network.raw):
        network.add_input(_declared(raw, given.pop(raw.name, None)), raw)
    if given:
        raise ArgumentError(
            f"the model has no input {min(given)!r}; it has {', '.join(s.name for s in network.inputs)}"
        )
    network.claim()
    names = [raw.name for raw in network.raw_outputs()]
    network.form = names[0] if len(names) == 1 else ["tuple", [], names]
    network.precisions.precision = "the ONNX file's types"
    return network


def _reason(error: Any) -> str:
    return (
        f"{error.node_operator()} node {error.node_name()!r}: {error.desc()}" if error.node_operator() else error.desc()
    )


def _declared(raw: Any, spec: Input | None) -> Input:
    dtype, shape = from_trt(raw.dtype), tuple(raw.shape)
    if spec is None:
        names = [raw.get_dimension_name(axis) or f"{raw.name}_{axis}" for axis in range(len(shape))]
        return Input(raw.name, [n if n >= 0 else Dim(name, 0, 1, UNBOUNDED) for n, name in zip(shape, names)], dtype)
    if (
        spec.dtype != dtype
        or len(spec.shape) != len(shape)
        or any(n >= 0 and n != m for n, m in zip(shape, spec.shape))
    ):
        raise ShapeError(f"the ONNX file has {raw.name}: {dtype.name} {show(shape)}, which doesn't fit {spec}")
    return spec
