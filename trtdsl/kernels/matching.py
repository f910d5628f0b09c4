"""Finding the fusions in a network. Each layer belongs to at most one, and they come in an order that can be run."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import layers
from ..graph import Node, View
from ..ops.conv_layer import Geometry
from ..passes.rewrites.matching import convolution, is_16_bit
from . import attention, merging, norms
from .attention import Attention, Numbers
from .buffers import CHUNK, Buffer, Operand, Reader, like
from .constants import FLOATS, constant_of, scalar_of
from .formulas import Chain, Formula
from .fusion import Fusion
from .indexing import Lost, transposition
from .norms import Norm
from .products import Picture, Product
from .shapes import Shapes
from .windows import Mean, Window

_CHANNELS_LAST = (0, 2, 3, 1)
_POINT = Geometry((1, 1))
_POINTWISE = ("ACTIVATION", "CAST", "ELEMENTWISE", "PARAMETRIC_RELU", "UNARY")


def find(view: View, shapes: Shapes) -> list[Fusion]:
    return merging.merged(view, _Matcher(view, shapes).run())


def _require(condition: Any) -> None:
    if not condition:
        raise Lost


class _Matcher:
    """Each method for a kind of layer returns its fusion, or raises Lost."""

    def __init__(self, view: View, shapes: Shapes) -> None:
        self.view, self.shapes, self.reader = view, shapes, Reader(view, shapes)
        self.places = {node: place for place, node in enumerate(view.ordered())}
        scoped = [raw for nodes in view.boundaries.values() for node in nodes for raw in node.outputs]
        self.free = set(filter(self._may_change, view.live & view.data_nodes()))
        self.free -= view.downstream(scoped, lambda node: False)
        self.absorbed: list[Node] = []
        self.twins: dict[Any, Buffer] = {}

    def _may_change(self, node: Node) -> bool:
        is_ours = node.origin.scope.precision in ("fp16", "bf16", "") and not node.origin.by_hand and not node.call
        return is_ours and len(node.outputs) == 1 and all(raw in self.shapes for raw in (*node.reads, *node.outputs))

    def run(self) -> list[Fusion]:
        products = [node for node in self.free if node.kind == "MATRIX_MULTIPLY"]
        found = {node: attention.find(self.view, node) for node in products}
        self.attentions = {node: each for node, each in found.items() if each and set(each.nodes) <= self.free}
        self.free -= {node for each in self.attentions.values() for node in each.nodes[:-1]}
        rules: dict[str, Callable[[Node], Fusion]] = dict.fromkeys(_POINTWISE, self.pointwise) | {
            "CONVOLUTION": self.convolution,
            "MATRIX_MULTIPLY": lambda node: self.attention(node) if node in self.attentions else self.linear(node),
            "POOLING": self.pool,
            "REDUCE": self.mean,
            "NORMALIZATION": self.norm,
        }
        fusions = []
        for node in self.places:
            if node in self.free and node.kind in rules:
                with contextlib.suppress(Lost):
                    self.anchor, self.absorbed = node, []
                    fusion = rules[node.kind](node)
                    (output,) = fusion.outputs
                    _require(is_16_bit(output.raw) and self.shapes.has_batch_at(output.raw, output.order[0]))
                    _require(
                        fusion.inputs
                        and all(b.raw.dtype == output.raw.dtype or not is_16_bit(b.raw) for b in fusion.inputs)
                    )
                    self.free -= {node, *self.absorbed}
                    self.reader.own[output.raw] = output
                    fusions.append(fusion)
        return fusions

    def _grown(self, chain: Chain, at: np.ndarray, shared: Any = None) -> Chain:
        """As many of the following element-wise layers as leave one 16-bit result. Others may read `shared`."""
        best, dtype, size = chain, chain.result.dtype, math.prod(self.shapes[chain.result])

        def read(raw: Any, order: tuple[int, ...]) -> Operand:
            maker = self.view.makers.get(raw) if self.reader.is_data(raw) else None
            _require(raw.dtype == dtype and (not maker or self.places[maker] < self.places[self.anchor]))
            return self.reader.operand(raw, order, self.shapes[node.outputs[0]], at)

        def outside(raw: Any) -> list[Node]:
            later = [node for node in self.view.live_readers(raw) if node not in chain.nodes]
            return later if raw is not shared else [node for node in later if self._continues(node, chain)]

        with contextlib.suppress(Lost):
            while pending := [node for raw in chain.values for node in outside(raw)]:
                node = min(pending, key=self.places.__getitem__)
                _require(node in self.free and math.prod(self.shapes[node.outputs[0]]) == size)
                chain = chain.through(self.view, node, read)
                inner = [raw for raw in chain.values if raw is not chain.result and raw is not shared]
                _require(not any(map(self.view.graph.is_exposed, inner)))
                is_last = chain.values[chain.result][0] == chain.formula.last
                if is_last and chain.result.dtype == dtype and not any(map(outside, inner)):
                    best = chain
        self.absorbed = list(best.nodes)
        return best

    def _continues(self, node: Node, chain: Chain) -> bool:
        """Whether a reader of a tensor that others read too is part of this formula, as in `x * x.sigmoid()`."""
        return node is self.anchor or (
            len(chain.nodes) > 0 and set(node.reads) <= chain.values.keys() and len(set(node.reads)) > 1
        )

    def _ending(self, node: Node, order: tuple[int, ...], formula: Formula, operand: Operand | None = None) -> Any:
        """The output and the epilogue of a layer. Its channels lie as the operand's do, if that is given."""
        raw = node.outputs[0]
        _require(is_16_bit(raw))
        at = operand.positions if operand else np.arange(self.shapes[raw][order[-1]])
        chain = self._grown(Chain.start(raw, order, formula), at)
        buffer = Buffer.dense(chain.result, self.shapes[chain.result], chain.order)
        return [like(buffer, operand) if operand else buffer], chain.formula

    def convolution(self, node: Node) -> Fusion:
        if not (found := convolution(self.view, node)):
            raise Lost
        raw, (_, weight, bias, geometry) = node.inputs[0], found
        (_, channels, *given), made = self.shapes[raw], self.shapes[node.outputs[0]][2:]
        _require(min(*geometry.before, *geometry.after) >= 0)
        formula = Formula().then("{} + {}", bias.astype(np.float32)) if bias.size else Formula()
        if geometry.groups > 1:
            _require(geometry.groups == channels == len(weight) and math.prod(geometry.kernel) <= 121)
            x = self.reader.operand(raw, _CHANNELS_LAST)
            outputs, formula = self._ending(node, _CHANNELS_LAST, formula, x)
            return Window(node, outputs, x, "WEIGHTED", geometry, tuple(given), made, formula, weight)
        is_stem = channels <= 4 and geometry.dilation == (1, 1) and not self._own(raw, _CHANNELS_LAST)
        _require(not is_stem or max(geometry.kernel) < 14)
        source, prologue = self._picture(raw) if is_stem else (self.reader.operand(raw, _CHANNELS_LAST), Formula())
        outputs, formula = self._ending(node, _CHANNELS_LAST, formula)
        return Product(node, outputs, source, weight, geometry, tuple(given), made, formula, prologue)

    def _own(self, raw: Any, order: tuple[int, ...]) -> Operand | None:
        """The operand, if some of it is a kernel's result."""
        found = self.reader.in_place(raw, order)
        return found if found and any(self.reader.own.get(each.raw) is each for each in found.buffers) else None

    def _picture(self, raw: Any) -> tuple[Any, Formula]:
        """The earliest tensor from which element-wise layers and transpositions lead to this one, and their formula."""

        def refuse(*_: Any) -> Operand:
            raise Lost

        nodes, order, found = list[Node](), _CHANNELS_LAST, None
        with contextlib.suppress(Lost):
            while True:
                chain = Chain.start(raw, order)
                for node in nodes:
                    chain = chain.through(self.view, node, refuse)
                _require(
                    raw.dtype.name in (*FLOATS, "UINT8") and self.shapes.has_batch_at(raw, order[0]) and not order[0]
                )
                found = Picture(Buffer.as_it_is(raw, self.shapes[raw]), order), chain.formula
                _require(
                    (maker := self.view.makers.get(raw)) in self.free
                    and maker
                    and len(self.shapes[maker.inputs[0]]) == 4
                )
                assert maker
                axes = transposition(maker) or range(4)
                nodes, order, before = [maker, *nodes], tuple(axes[axis] for axis in order), maker.inputs[0]
                _require(self.reader.is_data(before) and math.prod(self.shapes[before]) == math.prod(self.shapes[raw]))
                raw = before
        if not found:
            raise Lost
        return found

    def linear(self, node: Node) -> Fusion:
        matrix, ops = constant_of(self.view, node.inputs[1]), (node.layer.op0.name, node.layer.op1.name)
        shape = self.shapes[node.inputs[0]]
        if matrix is None or ops[0] != "NONE" or ops[1] == "VECTOR" or math.prod(matrix.shape[:-2]) > 1:
            raise Lost
        weight, order = matrix.reshape(matrix.shape[-2:]), tuple(range(len(shape)))
        weight, sizes = weight if ops[1] == "TRANSPOSE" else weight.T, (1, math.prod(shape[1:-1]))
        x = self.reader.operand(node.inputs[0], order)
        outputs, formula = self._ending(node, order, Formula())
        return Product(node, outputs, x, weight[:, :, None, None], _POINT, sizes, sizes, formula)

    def pool(self, node: Node) -> Fusion:
        layer, shape, made = node.layer, self.shapes[node.inputs[0]], self.shapes[node.outputs[0]][2:]
        _require(len(shape) == 4 and len(layer.window_size_nd) == 2 and layer.type.name in ("MAX", "AVERAGE"))
        _require(layer.padding_mode.name.startswith("EXPLICIT") and is_16_bit(node.inputs[0]))
        window, stride, before, after = map(
            tuple, (layer.window_size_nd, layer.stride_nd, layer.pre_padding, layer.post_padding)
        )
        geometry, x = (
            Geometry(window, stride, (1, 1), before, after),
            self.reader.operand(node.inputs[0], _CHANNELS_LAST),
        )
        if layer.type.name == "AVERAGE" and window == shape[2:] and not any(before + after):
            return Mean(node, [like(Buffer.dense(node.outputs[0], (*shape[:2], 1, 1), _CHANNELS_LAST), x)], x)
        ends = zip(shape[2:], made, window, stride, before, after)
        _require(
            math.prod(window) <= 169
            and all(0 <= p < k and q >= 0 and (n - 1) * s - p < size for size, n, k, s, p, q in ends)
        )
        outputs, formula = self._ending(node, _CHANNELS_LAST, Formula(), x)
        reduction, counts = (
            "LARGEST" if layer.type.name == "MAX" else "AVERAGE",
            not layer.average_count_excludes_padding,
        )
        return Window(node, outputs, x, reduction, geometry, shape[2:], made, formula, None, counts)

    def mean(self, node: Node) -> Fusion:
        raw, result, rank = node.inputs[0], node.outputs[0], len(self.shapes[node.inputs[0]])
        kept = [axis for axis in range(rank) if not node.layer.axes >> axis & 1]
        _require(node.layer.op.name == "AVG" and len(kept) == 2 and kept[0] == 0)
        if (
            (cast := self.view.makers.get(raw))
            and cast.kind == "CAST"
            and len(readers := self.view.live_readers(result)) == 1
        ):
            _require(readers[0] in self.free and readers[0].kind == "CAST" and not self.view.graph.is_exposed(result))
            raw, result, self.absorbed = cast.inputs[0], readers[0].outputs[0], readers
        _require(raw.dtype == result.dtype)
        order = (0, *(axis for axis in range(rank) if axis not in kept), kept[1])
        x = self.reader.operand(raw, order)
        return Mean(
            node, [like(Buffer.dense(result, self.shapes[result], order if node.layer.keep_dims else (0, 1)), x)], x
        )

    def norm(self, node: Node) -> Fusion:
        shape, factors = self.shapes[node.inputs[0]], [constant_of(self.view, raw) for raw in node.inputs[1:]]
        axes = [axis for axis in range(len(shape)) if node.layer.axes >> axis & 1]
        _require(len(axes) == 1 and axes[0] and node.layer.num_groups == 1)
        order, width = (*(axis for axis in range(len(shape)) if axis != axes[0]), axes[0]), shape[axes[0]]
        vectors = [
            each.reshape(-1).astype(np.float32)
            for each in factors
            if each is not None and each.shape[axes[0]] == each.size == width
        ]
        _require(len(vectors) == 2 and width % CHUNK == 0 and width <= norms.WIDEST)
        x = self.reader.operand(node.inputs[0], order, at=np.arange(width))
        outputs, formula = self._ending(node, order, Formula().then("{} * {} + {}", *vectors))
        return Norm(node, outputs, x, node.layer.epsilon, formula)

    def pointwise(self, node: Node) -> Fusion:
        """Only between kernels is it worth one of its own."""
        shape = self.shapes[node.outputs[0]]
        rank = len(shape)
        orders = dict.fromkeys([tuple(range(rank)), (0, *range(2, rank), 1)]) if rank > 1 else {}
        for raw in (raw for raw in node.reads if self.shapes[raw] == shape and is_16_bit(raw)):
            for order in orders:
                if x := self._own(raw, order):
                    chain = self._grown(Chain.start(raw, order), x.positions, raw)
                    _require(chain.formula.lines)
                    output = like(Buffer.dense(chain.result, self.shapes[chain.result], chain.order), x)
                    sizes = 1, math.prod(output.stored[1:-1])
                    return Window(node, [output], x, "AVERAGE", _POINT, sizes, sizes, chain.formula)
        raise Lost

    def attention(self, node: Node) -> Fusion:
        found, result = self.attentions[node], node.outputs[0]
        shape, scores = self.shapes[result], self.shapes[node.inputs[0]]
        rank, depth = len(shape), self.shapes[found.queries][-1]
        _require(scores[:-2] == shape[:-2] and not (depth % 16 or shape[-1] % 16) and max(depth, shape[-1]) <= 128)
        _require(
            self.shapes[found.queries][-2] == scores[-2]
            and self.shapes[found.keys][-2 + found.keys_are_transposed] == scores[-1]
        )
        _require(all(raw.dtype == result.dtype for raw in (found.queries, found.keys, found.values)))

        def operand(raw: Any, swapped: bool = False) -> Operand:
            order = (*range(rank - 2), *((rank - 1, rank - 2) if swapped else (rank - 2, rank - 1)))
            whole = (*shape[:-2], *self.shapes[raw][-2:])
            return self.reader.operand(raw, order, whole, np.arange(whole[order[-1]]))

        operands = operand(found.queries), operand(found.keys, found.keys_are_transposed), operand(found.values)
        numbers = self._numbers(found.bias, 0, scores), self._numbers(found.gain, 1, scores)
        # A constant mask leaves a factor of ones for the queries that attend to something.
        if len(readers := self.view.live_readers(result)) == 1 and not self.view.graph.is_exposed(result):
            (after,) = readers
            is_product = after in self.free and after.kind == "ELEMENTWISE" and after.layer.op.name == "PROD"
            if is_product and scalar_of(self.view, after.inputs[1]) == 1 and self.shapes[after.outputs[0]] == shape:
                result, self.absorbed = after.outputs[0], readers
        output = Buffer.dense(result, shape, (0, rank - 2, *range(1, rank - 2), rank - 1))
        return Attention(node, [output], *operands, scores, found.scale, *numbers)

    def _numbers(self, raw: Any, default: float, scores: tuple[int, ...]) -> Numbers:
        if raw is None:
            return Numbers(default, [])
        if (values := constant_of(self.view, raw)) is not None:
            return Numbers.spread(values, scores)
        _require(not self.shapes.grows(raw) or self.shapes.has_batch_at(raw, 0))
        buffer = self.twins.setdefault(self._recipe(raw, 6), Buffer.as_it_is(raw, self.shapes[raw]))
        buffer.twins.append(raw)
        return Numbers.spread(buffer, scores)

    def _recipe(self, raw: Any, depth: int) -> Any:
        """It is equal for tensors that are computed alike, as the masks of a model's layers are."""
        node = self.view.makers.get(raw)
        if (scalar := scalar_of(self.view, raw)) is not None:
            return scalar, raw.dtype, self.shapes[raw]
        if (
            not node
            or not depth
            or node.kind not in (*_POINTWISE, "REDUCE", "SELECT", "SHUFFLE")
            or raw not in self.shapes
        ):
            return raw
        settings = {
            name: value for name, value in layers.settings(node.layer).items() if name not in ("name", "metadata")
        }
        reads = node.reads[:1] if node.kind == "SHUFFLE" else node.reads
        return repr(settings), self.shapes[raw], *(self._recipe(each, depth - 1) for each in reads)
