"""Emitting the parser's layers again in another precision, by the rules of a traced model.

Weighted layers and arithmetic go through our own operations, which leave the marks that passes read, and keep in
float32 what 16 bits would spoil. Layers that move or filter values are copied in the new type, and others as they are.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import layers
from ...backend.datatypes import from_trt, to_trt
from ...backend.layers import FLOATS, VIEWS
from ...core import dtypes
from ...core.dtypes import DType
from ...errors import UnsupportedError
from ...graph import Graph, Node, Tensor, View, copying
from ...ops import elementwise, reductions
from ...ops.casts import cast, convert, narrowed, raw_as
from . import operations
from .constants import folded
from .patterns import Patterns, follows_softmax

_PRODUCTS = ("MATRIX_MULTIPLY", "EINSUM")
_QUANTIZERS = ("QUANTIZE", "DEQUANTIZE")
# All their float inputs share a type, but for a resize's scales.
_IN_ANY_TYPE = {
    *VIEWS, *_PRODUCTS, "ACTIVATION", "CONCATENATION", "GATHER", "NORMALIZATION", "PADDING", "PARAMETRIC_RELU",
    "POOLING", "RESIZE", "SCATTER", "SELECT", "SLICE", "SOFTMAX", "UNARY",
}  # fmt: skip
_REDUCTIONS: dict[str, Any] = {"SUM": reductions.sum, "AVG": reductions.mean}
_ARITHMETIC: dict[str, Any] = {"SUM": elementwise.add, "POW": elementwise.pow}


class Held(NamedTuple):
    """What stands for a tensor of the file."""

    tensor: Any  # a Tensor, or an ITensor of a type that none can hold
    home: DType | None = None  # the float type where it was made. If it has that type, it takes each reader's


def _is_float(raw: Any) -> bool:
    return raw is not None and raw.dtype.name in FLOATS


class Replay:
    """Emits one part of a file after another into a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def start(self, view: View, inputs: Mapping[Any, Held]) -> dict[Any, Held]:
        """Returns what stands for each of the part's ITensors, which grows as its nodes are emitted."""
        self._view, self._held = view, dict(inputs)
        self._patterns = Patterns(view, lambda raw: self.read(self._held[raw]))
        quantized = [node for node in view.live if node.kind in _QUANTIZERS]
        sources = [*inputs, *(node.outputs[0] for node in quantized)]
        # Any other node computes sizes or tables, and keeps its type until its result meets the data.
        self._data = view.downstream(sources, lambda node: node.kind == "SHAPE").union(quantized)
        self._large: set[Any] = set()  # constants that overflow fp16, and the tables made from them
        self._owners: dict[Any, Any] = {}  # the new loops and conditionals
        self._recurrences: list[tuple[Any, Any]] = []
        return self._held

    def finish(self) -> None:
        for layer, raw in self._recurrences:
            layer.set_input(1, self._as_in_the_file(raw))

    def read(self, held: Held) -> Tensor:
        """A tensor as the current node sees it."""
        x, graph = held.tensor, self._graph
        moves = graph.scope.precision and not x.is_constant and x.dtype == held.home and x.dtype.name != "float8_e4m3fn"
        return convert(x, graph.dtype) if moves and x.is_floating_point() else Tensor(x.value)

    def emit(self, node: Node, operator: str) -> None:
        """`operator` is that of the ONNX node that the layer belongs to."""
        scope, is_data = self._graph.scope, node in self._data
        if not is_data and self._large.intersection(node.reads):
            self._large.update(node.outputs)
        operands = [self._held[raw].tensor for raw in node.reads if raw in self._held]
        is_identity = node.kind == "IDENTITY" and node.inputs[0].dtype == node.outputs[0].dtype
        if is_identity or follows_softmax(self._view, node):
            self._held[node.outputs[0]] = self._held[node.inputs[0]]
        elif (result := folded(self._view, node, operands, bool(scope.precision))) is not None:
            if node.kind == "CONSTANT" and result.is_floating_point() and dtypes.overflows_fp16(result.value.array):
                self._large.add(node.outputs[0])
            self._held[node.outputs[0]] = Held(result)
        elif scope.precision and is_data and (result := self._converted(node, operator)) is not None:
            self._held[node.outputs[0]] = Held(result, scope.dtype)
        else:
            self._copy(node)

    def _as_in_the_file(self, raw: Any) -> Any:
        x = self._held[raw].tensor
        return raw_as(self._graph, x, from_trt(raw.dtype)) if isinstance(x, Tensor) else x

    def _copy(self, node: Node) -> None:
        """The layer with the file's types, but that an attention's are the module's."""
        graph, reads = self._graph, node.reads[: 1 if node.kind == "RECURRENCE" else None]
        if node.kind == "SHAPE" and isinstance(x := self._held[reads[0]].tensor, Tensor) and not x.is_constant:
            inputs = {reads[0]: x.value.like}  # a cast would keep the layer before it from being fused
        elif node.kind == "ATTENTION_OUTPUT" and graph.scope.precision:
            inputs = dict(zip(node.inputs, self._raws(node, graph.dtype)))
        else:
            inputs = {raw: self._as_in_the_file(raw) for raw in reads}
        graph.register()
        copies = self._owners | inputs
        layer = copying.copy_layer(node, graph.raw, copies, copying.settings_of(node, named=False))
        graph.register(by_hand=False)
        if node.owner:
            self._owners[node.owner] = copies[node.owner]
        if node.kind == "RECURRENCE":
            self._recurrences.append((layer, node.inputs[1]))
        for old, new in zip(node.outputs, layers.outputs(layer)):
            self._held[old] = self._holding(node, new)

    def _holding(self, node: Node, raw: Any) -> Held:
        try:
            x = self._graph.wrap(raw)
        except UnsupportedError:
            return Held(raw)
        return Held(x, x.dtype if node in self._data else None)

    def _converted(self, node: Node, operator: str) -> Tensor | None:
        """The result in the module's precision, or None if the layer has to keep the file's types."""
        graph, layer = self._graph, node.layer
        if node.kind in _QUANTIZERS:
            return self._quantizer(node)
        if node.kind == "CAST" and _is_float(node.outputs[0]) and isinstance(self._held[node.inputs[0]].tensor, Tensor):
            x = self.read(self._held[node.inputs[0]])
            if operator == "Cast" and node.outputs[0].dtype.name == "FLOAT":
                return cast(x, dtypes.float32)  # as `x.float()`, up to the next weighted layer
            return x if _is_float(node.inputs[0]) else cast(x, graph.dtype)
        if node.owner or not any(map(_is_float, node.reads[: 1 if node.kind == "RESIZE" else None])):
            return None
        if node.kind == "ELEMENTWISE":
            return self._arithmetic(node)
        if node.kind == "MATRIX_MULTIPLY" and (result := self._patterns.emit(node)) is not None:
            return result
        operands = [raw and self.read(self._held[raw]) for raw in node.inputs]
        if node.kind == "REDUCE" and layer.op.name != "PROD":
            axes = [axis for axis in range(operands[0].ndim) if layer.axes >> axis & 1]
            if layer.op.name in _REDUCTIONS and axes:
                return _REDUCTIONS[layer.op.name](operands[0], axes, layer.keep_dims)  # type: ignore[no-any-return]
        elif (result := operations.emit(self._view, node, operands)) is not None:
            return result
        elif node.kind not in _IN_ANY_TYPE:
            return None
        return self._emitted(node, self._raws(node, self._common_type(node)))

    def _is_data(self, raw: Any) -> bool:
        return raw.is_network_input or self._view.makers[raw] in self._data

    def _common_type(self, node: Node) -> DType:
        floats = [raw for raw in node.reads if _is_float(raw)]
        own = self._graph.dtype
        types = [self.read(self._held[raw]).value.dtype for raw in floats if self._is_data(raw)]
        if node.kind in _PRODUCTS and own in types:  # as under `torch.autocast`
            return own
        if self._large.intersection(floats):  # bf16 can't hold the lowest float32 either, which masks often are
            return dtypes.float32
        return functools.reduce(dtypes.promote, types or [own])

    def _raws(self, node: Node, dtype: DType) -> list[Any]:
        """The layer's inputs, with its floats in this type."""

        def raw_of(index: int, raw: Any) -> Any:
            if not _is_float(raw) or (node.kind == "RESIZE" and index):
                return raw and self._as_in_the_file(raw)
            x = self.read(self._held[raw])
            if x.is_constant and node.kind == "GATHER" and x.ndim > 1:  # an embedding, which needs no float32 form
                return self._graph.constant(narrowed(x.value.array, dtype)).raw
            return raw_as(self._graph, x if self._is_data(raw) or x.is_constant else convert(x, dtype), dtype)

        return [raw_of(index, raw) for index, raw in enumerate(node.inputs)]

    def _emitted(self, node: Node, inputs: Sequence[Any], **changes: Any) -> Tensor:
        settings = copying.settings_of(node, named=False) | changes
        method, args, others = copying.call_of(node, settings, inputs)
        return self._graph.emit(
            method, *args, inputs=others, finish=functools.partial(copying.take_settings, node, settings)
        )

    def _arithmetic(self, node: Node) -> Tensor:
        if (whole := self._patterns.emit(node)) is not None:
            return whole
        dtype, name = self._common_type(node), node.layer.op.name
        operands: list[Any] = []
        for raw in node.inputs:
            x, number = self.read(self._held[raw]), self._patterns.number(raw)
            # A single number that is computed from sizes may be a count of elements, which fp16 can't hold.
            is_table = not self._is_data(raw) and not x.is_constant and set(x.value.dims) - {1}
            x = cast(x, dtype) if self._is_data(raw) else convert(x, dtype) if is_table else x
            operands.append(x if number is None else number)
        result = _ARITHMETIC.get(name, functools.partial(elementwise.binary, name))(*operands)
        return cast(result, dtype) if _is_float(node.outputs[0]) else result  # type: ignore[no-any-return]

    def _quantizer(self, node: Node) -> Tensor | None:
        """The file's own Q or DQ layer. A cast between it and a weighted layer would keep that out of 8 bits."""
        graph, scale = self._graph, self._held[node.inputs[1]].tensor
        if not getattr(scale, "is_constant", False) or node.outputs[0].dtype.name not in (*FLOATS, "INT8", "FP8"):
            return None
        inputs = self._raws(node, graph.dtype)
        inputs[1] = graph.constant(narrowed(np.maximum(scale.value.array, np.float32(2**-24)), graph.dtype)).raw
        return self._emitted(node, inputs, **({"to_type": to_trt(graph.dtype)} if node.kind == "DEQUANTIZE" else {}))
