"""An ONNX file's initializers, and the torch modules that its nodes came from."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CheckpointError, outside_level

_NAMELESS = re.compile(r"onnx::\w+|val_\d+|\d+")  # what torch's exporters call the weights that they computed


def decode(content: bytes) -> Any:
    """The ModelProto, without its external data. None if the bytes hold no model."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        return None
    return model if model.HasField("graph") else None


def module_paths(nodes: Sequence[Any]) -> list[str]:
    """Each node's module, as torch's two exporters record it. In a file that records none, each node is a module."""
    paths = list(map(_module_path, nodes))
    if any(paths):
        return paths
    return [node.name.strip("/") or f"{node.op_type}_{index}" for index, node in enumerate(nodes)]


def _module_path(node: Any) -> str:
    for entry in getattr(node, "metadata_props", ()):
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'layer1', 'layer1.0', 'relu']", which ends with the call
            return str(["", *re.findall(r"'([^']*)'", entry.value)[:-1]][-1])
    # In "/layer1/layer1.0/conv1/Conv", a module with a number for a name repeats its container's.
    names = [name for name in node.name.split("/")[:-1] if name]
    return ".".join(name for name, after in zip(names, [*names[1:], ""]) if not after.startswith(f"{name}."))


def read_onnx(path: Path) -> dict[str, np.ndarray]:
    import onnx

    if (model := decode(path.read_bytes())) is None:
        raise CheckpointError(f"{path} is no ONNX model, or it is cut off or damaged; download or save it again")
    graph, arrays = model.graph, {}
    for tensor in graph.initializer:
        try:
            arrays[tensor.name] = onnx.numpy_helper.to_array(tensor, str(path.parent))
        except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
            file = next((entry.value for entry in tensor.external_data if entry.key == "location"), None)
            advice = f"put the whole of {file} beside the model, and no link to it" if file else "save it again"
            raise CheckpointError(f"can't read {tensor.name!r} of {path} ({error}); {advice}") from None
    for node in graph.node:  # an exporter stores equal weights once
        if node.op_type == "Identity" and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
    named = {name: array for name, array in arrays.items() if not _NAMELESS.fullmatch(name)}
    recovered = {name: array for name, array in _layer_weights(graph.node, arrays) if name not in named}
    if recovered:
        warnings.warn(
            f"{len(recovered)} weights of {path} lost their names at export, and are named after their modules, such "
            f"as {next(iter(recovered))}. They hold whatever the exporter folded into them, such as a BatchNorm",
            stacklevel=outside_level(),
        )
    if not named and not recovered:  # then the numbers are all that there is to rename from
        return arrays
    return named | recovered


def _layer_weights(nodes: Sequence[Any], arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """The nameless weights of the modules that are one convolution or one linear layer, in torch's layout."""
    modules = defaultdict(list)
    for node, path in zip(nodes, module_paths(nodes)):
        modules[path].append(node)
    for path, (first, *rest) in modules.items():
        kinds = [node.op_type for node in (first, *rest)]
        if path and kinds in (["Conv"], ["ConvTranspose"], ["MatMul"], ["MatMul", "Add"]):
            for role, name in zip(("weight", "bias"), first.input[1:]):
                if name in arrays and _NAMELESS.fullmatch(name):
                    yield f"{path}.{role}", arrays[name].T if first.op_type == "MatMul" else arrays[name]
