"""Reading an ONNX file with TensorRT's own parser."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..backend import layers, messages, trt
from ..backend.datatypes import from_trt
from ..core.paths import as_path
from ..core.signature import UNBOUNDED, Dim, Input, show
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import Graph, Trace

# A tensor's external_data entry as protobuf writes it: the key "location", and its value's length in one or two bytes.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def parse(source: str | os.PathLike[str] | bytes, inputs: Sequence[Input]) -> Trace:
    graph = Graph()
    parser = trt.OnnxParser(graph.raw, messages.logger())
    graph.plugins.append(parser)  # it owns the weights
    if isinstance(source, bytes):
        content, folder = source, Path()
        parsed = parser.parse(source)
    else:
        path = as_path(source)
        try:
            content, folder = path.read_bytes(), path.parent
            parsed = parser.parse(content, str(path))
        except OSError as error:
            raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    messages.take_errors()
    if not parsed or not graph.raw.num_outputs:
        _check_external_data(content, folder)
        reasons = [_reason(parser.get_error(index)) for index in range(min(parser.num_errors, 3))]
        raise UnsupportedError(
            f"TensorRT's ONNX parser refuses this model: {'; '.join(reasons) or 'it has no outputs'}"
        )
    graph.register(by_hand=False)
    given = {spec.name: spec for spec in inputs}
    for raw in layers.inputs(graph.raw):
        graph.add_input(_declared(raw, given.pop(raw.name, None)), raw)
    if given:
        raise ArgumentError(f"the model has no input {min(given)!r}; it has {', '.join(s.name for s in graph.inputs)}")
    names = [raw.name for raw in layers.outputs(graph.raw)]
    return Trace(graph, names[0] if len(names) == 1 else ["tuple", [], names], "the ONNX file's types")


def _check_external_data(content: bytes, folder: Path) -> None:
    """The parser doesn't say which file it missed."""
    for found in _LOCATION.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        name = os.fsdecode(content[found.end() : found.end() + length])
        if not os.path.isfile(folder / name):
            raise ArgumentError(
                f"the ONNX model keeps weights in {name}, but there is no {(folder / name).absolute()}; "
                "put that file beside the model, and pass the model's path"
            )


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
