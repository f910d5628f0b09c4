"""`Model`: an ONNX graph in running order, from which parts are cut for the parser."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...checkpoints.onnx_file import decode, module_paths
from ...core.dtypes import DType
from ...errors import UnsupportedError
from .parser import Source, read, refusal

_FLOATS = {1: "fp32", 10: "fp16", 16: "bf16"}  # by TensorProto's numbers


@dataclass(eq=False)
class Step:
    """A node of the file."""

    proto: Any
    path: str  # of its module
    reads: list[str]  # with those that its subgraphs take from outside
    is_custom: bool

    @property
    def label(self) -> str:
        return f"the ONNX node {self.proto.name or self.path} ({self.proto.op_type})"


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        for graph in _subgraphs(node):
            yield from graph.node
            yield from _nested(graph.node)


def _reads(node: Any) -> list[str]:
    names = list(node.input)
    for graph in _subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)} | {name for n in graph.node for name in n.output}
        used = [*(name for inner in graph.node for name in _reads(inner)), *(x.name for x in graph.output)]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


class Model:
    """`steps` are the nodes that the outputs need. `data` names the tensors that depend on the inputs' values."""

    def __init__(self, source: Source, is_custom: Callable[[Any], bool] = lambda node: False) -> None:
        content, self.path = read(source)
        if (proto := decode(content)) is None:
            raise refusal("it is no ONNX model, or it is cut off or damaged")
        if not proto.graph.output:
            raise refusal("it has no outputs")
        self.proto = _with_calls_inlined(proto, is_custom)
        graph = self.proto.graph
        if inner := next(filter(is_custom, _nested(graph.node)), None):
            raise UnsupportedError(
                f"the operator {inner.op_type} lies within an If, a Loop or a Scan, where nodes= can't replace it; "
                "export the model with that control flow unrolled"
            )
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [x for x in graph.input if x.name not in self.weights]
        self.outputs = [x.name for x in graph.output]
        steps = [Step(n, path, _reads(n), is_custom(n)) for n, path in zip(graph.node, module_paths(graph.node))]
        self.makers = {name: step for step in steps for name in step.proto.output if name}
        needed = self.upstream(self.outputs, {})
        self.steps = self._sorted([step for step in steps if step in needed])
        self._places = {step: index for index, step in enumerate(self.steps)}
        self.data = {x.name for x in self.inputs}
        for step in self.steps:
            if step.is_custom or (step.proto.op_type not in ("Shape", "Size") and self.data.intersection(step.reads)):
                self.data.update(filter(None, step.proto.output))

    def _sorted(self, steps: list[Step]) -> list[Step]:
        """In the file's order where that is valid. An editor may have left a new node at the end."""
        waits, readers = [0] * len(steps), defaultdict(list)
        for index, step in enumerate(steps):
            for maker in {self.makers[name] for name in step.reads if name in self.makers}:
                waits[index] += 1
                readers[maker].append(index)
        ready, order = [index for index, count in enumerate(waits) if not count], []
        while ready:
            order.append(steps[heapq.heappop(ready)])
            for index in readers[order[-1]]:
                waits[index] -= 1
                if not waits[index]:
                    heapq.heappush(ready, index)
        if len(order) < len(steps):
            raise refusal("its nodes form a cycle")
        return order

    def upstream(self, names: Iterable[str], known: Mapping[str, Any]) -> set[Step]:
        """The nodes that compute these tensors from the known ones."""
        found, pending = set[Step](), list(names)
        while pending:
            step = self.makers.get(name := pending.pop())
            if step and name not in known and step not in found:
                found.add(step)
                pending += step.reads
        return found

    def in_order(self, steps: Iterable[Step]) -> list[Step]:
        return sorted(steps, key=self._places.__getitem__)

    def precision(self) -> str:
        """That of most of its weights, or with none, of its inputs."""
        sizes = Counter({x.type.tensor_type.elem_type: 1 for x in self.inputs})
        for tensor in self.weights.values():
            sizes[tensor.data_type] += math.prod(tensor.dims)
        return next((_FLOATS[kind] for kind, _ in sizes.most_common() if kind in _FLOATS), "fp32")

    def only_inputs(self) -> bytes:
        part = self._blank()
        part.graph.input.extend(self.inputs)
        return bytes(part.SerializeToString())

    def part(
        self, steps: Sequence[Step], given: Mapping[str, tuple[DType, Sequence[int]]], wanted: Sequence[str]
    ) -> bytes:
        """A model of these nodes. It has no outputs, which would need types, but `alias` names each wanted tensor."""
        from onnx import helper

        part = self._blank()
        part.functions.extend(self.proto.functions)
        for name, (dtype, shape) in given.items():
            sizes = [size if size >= 0 else None for size in shape]
            part.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes))
        part.graph.node.extend(step.proto for step in steps)
        part.graph.node.extend(helper.make_node("Identity", [name], [alias(name)]) for name in wanted)
        read = dict.fromkeys([*(name for step in steps for name in step.reads), *wanted])
        part.graph.initializer.extend(self.weights[name] for name in read if name in self.weights)
        return bytes(part.SerializeToString())

    def _blank(self) -> Any:
        return type(self.proto)(ir_version=self.proto.ir_version, opset_import=self.proto.opset_import, graph={})


def alias(name: str) -> str:
    return f"{name}/wanted"


def _with_calls_inlined(proto: Any, is_custom: Callable[[Any], bool]) -> Any:
    """Where a function of the model holds a custom operator, calls become the functions' own nodes."""
    inner = [node for function in proto.functions for node in (*function.node, *_nested(function.node))]
    if not any(map(is_custom, inner)):
        return proto
    from onnx import inliner

    kept = {(node.domain, node.op_type) for node in (*proto.graph.node, *inner) if is_custom(node)}
    return inliner.inline_selected_functions(proto, sorted(kept), exclude=True)
