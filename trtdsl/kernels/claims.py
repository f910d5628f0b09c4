"""`Claims`: which layers are still free for a fusion, and taking the element-wise ones around a layer along with it."""

import contextlib
import math
from typing import Any

import numpy as np

from ..backend.layers import FLOATS
from ..graph import Node, View
from ..passes.reading import is_16_bit, may_change, transposition
from .buffers import Buffer, Operand, Reader, like
from .formulas import Chain, Formula
from .fusion import Fusion
from .indexing import Lost, require
from .products import Picture
from .shapes import Shapes

_LARGEST = 2**31 - 2**20  # numbers in a buffer, whose offsets are ints


class Claims:
    """Layers are looked at in order. `anchor` is the current one, and `absorbed` those that would go with it."""

    anchor: Node

    def __init__(self, view: View, shapes: Shapes) -> None:
        self.view, self.shapes, self.reader = view, shapes, Reader(view, shapes)
        self.places = {node: place for place, node in enumerate(view.ordered())}
        scoped = [raw for nodes in view.boundaries.values() for node in nodes for raw in node.outputs]
        self.free = set(filter(self._may_change, view.live & view.data_nodes()))
        self.free -= view.downstream(scoped, lambda node: False)  # a loop or a conditional can't be split
        self.absorbed: list[Node] = []

    def _may_change(self, node: Node) -> bool:
        has_shapes = all(raw in self.shapes for raw in (*node.reads, *node.outputs))
        return may_change(node) and not node.call and len(node.outputs) == 1 and has_shapes

    def grant(self, fusion: Fusion) -> None:
        """Gives it the anchor and what that has absorbed. Raises Lost if no kernel can have its buffers."""
        (output,) = fusion.outputs
        require(is_16_bit(output.raw) and self.shapes.has_batch_at(output.raw, output.order[0]) and fusion.inputs)
        for buffer in (output, *fusion.inputs):
            require(buffer.raw.dtype == output.raw.dtype or not is_16_bit(buffer.raw))
            require(math.prod(buffer.stored) < _LARGEST)
        self.free -= {self.anchor, *self.absorbed}
        self.reader.own[output.raw] = output

    def only_reader(self, raw: Any) -> Node | None:
        """The layer that alone needs a tensor, if it is free."""
        readers = self.view.live_readers(raw)
        return (
            readers[0]
            if len(readers) == 1 and readers[0] in self.free and not self.view.graph.is_exposed(raw)
            else None
        )

    def own(self, raw: Any, order: tuple[int, ...]) -> Operand | None:
        """The operand, if some of it is a kernel's result."""
        found = self.reader.in_place(raw, order)
        return found if found and any(self.reader.own.get(each.raw) is each for each in found.buffers) else None

    def ending(
        self, order: tuple[int, ...], formula: Formula, operand: Operand | None = None
    ) -> tuple[list[Buffer], Formula]:
        """The anchor's output and epilogue. Its channels lie as the operand's do, if that is given."""
        raw = self.anchor.outputs[0]
        require(is_16_bit(raw))
        at = operand.positions if operand else np.arange(self.shapes[raw][order[-1]])
        chain = self.grown(Chain.start(raw, order, formula), at)
        buffer = Buffer.dense(chain.result, self.shapes[chain.result], chain.order)
        return [like(buffer, operand) if operand else buffer], chain.formula

    def grown(self, chain: Chain, at: np.ndarray, shared: Any = None) -> Chain:
        """Absorbs as many of the following layers as leave one 16-bit result. Other layers may read `shared` too."""
        best, dtype, size = chain, chain.result.dtype, math.prod(self.shapes[chain.result])

        def read(raw: Any, order: tuple[int, ...]) -> Operand:
            maker = self.view.makers.get(raw) if self.reader.is_data(raw) else None
            require(raw.dtype == dtype and (not maker or self.places[maker] < self.places[self.anchor]))
            return self.reader.operand(raw, order, self.shapes[node.outputs[0]], at)

        def waiting(raw: Any) -> list[Node]:
            later = [node for node in self.view.live_readers(raw) if node not in chain.nodes]
            return [node for node in later if raw is not shared or self._continues(node, chain)]

        with contextlib.suppress(Lost):
            while pending := [node for raw in chain.values for node in waiting(raw)]:
                node = min(pending, key=self.places.__getitem__)
                require(node in self.free and math.prod(self.shapes[node.outputs[0]]) == size)
                chain = chain.through(self.view, node, read)
                inner = [raw for raw in chain.values if raw is not chain.result and raw is not shared]
                require(not any(map(self.view.graph.is_exposed, inner)))
                is_last = chain.values[chain.result][0] == chain.formula.last
                if is_last and chain.result.dtype == dtype and not any(map(waiting, inner)):
                    best = chain
        self.absorbed = list(best.nodes)
        return best

    def _continues(self, node: Node, chain: Chain) -> bool:
        """Whether a reader of a tensor that others read too is part of this formula, as in `x * x.sigmoid()`."""
        return node is self.anchor or (len(set(node.reads)) > 1 and set(node.reads) <= chain.values.keys())

    def picture(self, raw: Any, order: tuple[int, ...]) -> tuple[Picture, Formula]:
        """The earliest tensor from which element-wise layers and transpositions lead to this one, and their formula."""

        def refuse(*_: Any) -> Operand:
            raise Lost

        nodes, found = list[Node](), list[tuple[Picture, Formula]]()
        with contextlib.suppress(Lost):
            while raw.dtype.name in (*FLOATS, "UINT8") and order[0] == 0 and self.shapes.has_batch_at(raw, 0):
                chain = Chain.start(raw, order)
                for node in nodes:
                    chain = chain.through(self.view, node, refuse)
                found.append((Picture(Buffer.as_it_is(raw, self.shapes[raw]), order), chain.formula))
                if not (maker := self.view.makers.get(raw)) or maker not in self.free:
                    break
                before, axes = maker.inputs[0], transposition(maker) or range(4)
                require(self.reader.is_data(before) and sorted(self.shapes[before]) == sorted(self.shapes[raw]))
                raw, nodes, order = before, [maker, *nodes], tuple(axes[axis] for axis in order)
        require(found)
        return found[-1]
