"""Running TensorRT's own ONNX parser."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

from ...backend import layers, messages, trt
from ...backend.datatypes import from_trt
from ...checkpoints.files import refuse_placeholder
from ...core.paths import as_path
from ...core.signature import UNBOUNDED, Dim, Input, show
from ...errors import ArgumentError, ShapeError, UnsupportedError
from ...graph import Graph, Tensor, Trace

Source = str | os.PathLike[str] | bytes
OWN_TYPES = "the ONNX file's types"
# A tensor's external_data entry as protobuf writes it: the key "location", and its value's length in one or two bytes.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def is_source(thing: Any) -> TypeGuard[Source]:
    return isinstance(thing, str | os.PathLike | bytes)


def read(source: Source) -> tuple[bytes, Path | None]:
    """The model's bytes, and its file if it has one."""
    if not is_source(source):
        raise ArgumentError(
            f"from_onnx takes a path or bytes, but got a {type(source).__name__}; "
            "for a model of the onnx package, pass model.SerializeToString()"
        )
    if isinstance(source, bytes):
        return source, None
    path = as_path(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    refuse_placeholder(path, content[:512])
    return content, path


def parse(source: Source, inputs: Sequence[Input]) -> Trace:
    """The parser's own network."""
    graph = Graph()
    parse_into(graph, *read(source))
    if not graph.raw.num_outputs:
        raise refusal("it has no outputs")
    declare(graph, inputs)
    return Trace(graph, form_of([raw.name for raw in layers.outputs(graph.raw)]), OWN_TYPES)


def form_of(names: list[str]) -> Any:
    return names[0] if len(names) == 1 else ["tuple", [], names]


def refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"TensorRT's ONNX parser refuses this model: {reason}")


def parse_into(graph: Graph, content: bytes, path: Path | None) -> dict[Any, str]:
    """Returns the file's name for each new ITensor. External data is looked for beside `path`."""
    parser = trt.OnnxParser(graph.raw, messages.logger())
    graph.plugins.append(parser)  # it owns the weights
    parsed = parser.parse(content) if path is None else parser.parse(content, str(path))
    messages.take_errors()
    if not parsed:
        _check_external_data(content, Path() if path is None else path.parent)
        reasons = dict.fromkeys(_reason(parser.get_error(index)) for index in range(parser.num_errors))
        raise refusal("; ".join(list(reasons)[:3]) or "it gives no reason")
    names = {raw: raw.name for layer in layers.walk(graph.raw) for raw in layers.outputs(layer)}
    graph.register(by_hand=False)  # it renames some
    return names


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
    operator = error.node_operator()
    if operator and re.search("plugin|op type .* is not supported", error.desc(), re.IGNORECASE):
        return (
            f"it doesn't know the operator {operator}; say what computes it, with nodes={{{operator!r}: MyNode}}, "
            f"or on the command line, --node {operator}=my_file.py:MyNode"
        )
    return f"{operator} node {error.node_name()!r}: {error.desc()}" if operator else str(error.desc())


def declare(graph: Graph, inputs: Sequence[Input]) -> dict[str, Tensor]:
    """Gives the inputs that the parser has added the user's ranges, and returns them by name."""
    given = {spec.name: spec for spec in inputs}
    raws = layers.inputs(graph.raw)
    tensors = {raw.name: graph.add_input(_declared(raw, given.pop(raw.name, None)), raw) for raw in raws}
    if given:
        raise ArgumentError(f"the model has no input {min(given)!r}; it has {', '.join(tensors)}")
    return tensors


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
