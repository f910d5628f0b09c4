"""The steps through which a network's data flows, read from its real layers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..backend import layers
from ..backend.datatypes import from_trt
from ..errors import UnsupportedError

_NAMES = {
    "sum": "add", "prod": "mul", "matrix_multiply": "matmul", "concatenation": "cat", "shuffle": "reshape",
    "convolution": "conv", "deconvolution": "conv_transpose", "attention_output": "attention", "select": "where",
}  # fmt: skip
_REDUCTIONS = {"avg": "mean", "max": "amax", "min": "amin"}


class Step(NamedTuple):
    """A layer, or a custom node at which the network is split."""

    path: str
    operation: str
    inputs: list[Any]
    outputs: list[Any]
    layer: Any = None


def lineage(path: str) -> list[str]:
    """A module's parents, from the outermost, and then the module itself."""
    parts = path.split(".") if path else []
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def type_name(raw: Any) -> str:
    try:
        return from_trt(raw.dtype).name
    except UnsupportedError:  # a raw layer may give a type that our tensors can't hold
        return str(raw.dtype.name.lower())


def steps(network: Any) -> list[Step]:
    """What lies between inputs and outputs, in order. Weights, sums of sizes and unused layers are left out."""
    network.claim()
    nodes = [Step(c.path, c.kernel.name, c.inputs, c.outputs) for c in network.node_calls if c.splits]
    waiting = {raw.name: node for node in nodes for raw in node.outputs}
    found: list[Step] = []

    def add(step: Step) -> None:
        for raw in step.inputs:
            if node := waiting.get(raw.name):
                for output in node.outputs:
                    del waiting[output.name]
                add(node)
        found.append(step)

    for layer in layers.walk(network.raw):
        kind = layers.kind(layer)
        if kind not in ("SHAPE", "ATTENTION_INPUT"):
            source = layer.attention if kind == "ATTENTION_OUTPUT" else layer
            inputs = layers.reads(source)
            add(Step(network.origins[layer.name].path, _operation(layer), inputs, layers.outputs(layer), layer))
    fed = reached(found, (spec.name for spec in network.inputs), lambda step: (step.inputs, step.outputs))
    needed = reached(found, (raw.name for raw in network.raw_outputs()), lambda step: (step.outputs, step.inputs))
    return [found[index] for index in sorted(fed & needed)]


def reached(found: list[Step], start: Iterable[str], ends: Callable[[Step], tuple[list[Any], list[Any]]]) -> set[int]:
    """The steps that can be reached from some tensors. `ends` gives a step's tensors to come in by and to leave by."""
    touching: dict[str, list[int]] = {}
    for index, step in enumerate(found):
        for raw in ends(step)[0]:
            touching.setdefault(raw.name, []).append(index)
    seen: set[int] = set()
    names = list(start)
    while names:
        for index in set(touching.get(names.pop(), ())) - seen:
            seen.add(index)
            names += [raw.name for raw in ends(found[index])[1]]
    return seen


def _operation(layer: Any) -> str:
    """A layer's job, as torch would name it."""
    kind = layers.kind(layer).lower()
    if kind == "reduce":
        return str(_REDUCTIONS.get(layer.op.name.lower(), layer.op.name.lower()))
    if kind == "pooling":
        return f"{layer.type.name.lower()}_pool"
    if kind in ("activation", "elementwise", "unary"):
        kind = (layer.type if kind == "activation" else layer.op).name.lower()
    return _NAMES.get(kind, kind)
