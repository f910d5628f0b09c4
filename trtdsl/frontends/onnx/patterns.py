"""Functions that exporters write out in steps, and that are faster or more exact in another form."""

import math
from collections.abc import Callable
from typing import Any

from ...core import dtypes
from ...graph import Node, Tensor, View
from ...ops.activations import gelu
from ...ops.attention import wide_scores
from ...ops.elementwise import where
from ...ops.linalg import product
from ...ops.normalization import layer_norm
from ...ops.shapes import reshape
from ...ops.unary import isnan
from ...passes.reading import operations, transposed


def _only_reshapes(node: Node) -> bool:
    if node.kind != "SHUFFLE":
        return False
    sides = (node.layer.first_transpose, node.inputs[0]), (node.layer.second_transpose, node.outputs[0])
    return all(order[axis] == axis for order, raw in sides for axis in range(len(raw.shape)))


def follows_softmax(view: View, node: Node) -> bool:
    """Whether it is the reshape that the parser adds after each softmax, and changes nothing."""
    softmax = view.makers.get(node.inputs[0]) if _only_reshapes(node) else None
    if not softmax or softmax.kind != "SOFTMAX":
        return False
    source = view.makers.get(node.reads[-1])
    while source and source.kind == "CAST":
        source = view.makers.get(source.inputs[0])
    if source and source.kind == "SHAPE":
        return source.inputs[0] is softmax.inputs[0]
    return -1 not in (shape := tuple(node.outputs[0].shape)) and shape == tuple(softmax.outputs[0].shape)


class Patterns:
    """`tensor` gives what stands for one of the parser's ITensors."""

    def __init__(self, view: View, tensor: Callable[[Any], Tensor]) -> None:
        self._view, self._tensor = view, tensor

    def emit(self, last: Node) -> Tensor | None:
        """The function that ends with this node, if one does. The steps before it are left dead."""
        if last.kind == "MATRIX_MULTIPLY":
            if operations(last) != ("NONE", "NONE"):
                return None
            return self._guarded_product(last) if (scores := self._scores(last)) is None else scores
        result = self._gelu(last.outputs[0])
        return self._layer_norm(last.outputs[0]) if result is None else result

    def _scores(self, node: Node) -> Tensor | None:
        """`(q * a) @ (k.mT * b)` before a softmax, as torch writes its attention. Scaling keys would cost a kernel."""
        readers = self._view.live_readers(node.outputs[0])
        readers += [
            later
            for reader in readers
            if reader.kind == "ELEMENTWISE"
            for later in self._view.live_readers(reader.outputs[0])
        ]
        pairs = [self._operands(raw, "PROD") for raw in node.inputs]
        if not all(pairs) or all(reader.kind != "SOFTMAX" for reader in readers):
            return None
        (queries, a), (keys, b) = ((x, self.number(factor)) for x, factor in pairs)
        if not a or not b or {self._tensor(queries).dtype, self._tensor(keys).dtype} != {dtypes.float16}:
            return None
        source = self._untransposed(keys)
        return wide_scores(self._tensor(queries), self._tensor(source or keys), a * b, transposed=source is not None)

    def _untransposed(self, raw: Any) -> Any:
        """The tensor whose last two axes were swapped to make this one, perhaps between two reshapes."""
        if (source := transposed(self._view, raw)) is not None:
            return source
        outer = self._view.makers.get(raw)
        joined = transposed(self._view, outer.inputs[0]) if outer and _only_reshapes(outer) else None
        inner = self._view.makers.get(joined)
        if not inner or not _only_reshapes(inner):
            return None
        *leading, rows, columns = inner.inputs[0].shape
        is_known = (
            min(rows, columns) > 0 and leading.count(-1) < 2 and tuple(inner.outputs[0].shape)[-2:] == (rows, columns)
        )
        return inner.inputs[0] if is_known and tuple(raw.shape) == (*leading, columns, rows) else None

    def _guarded_product(self, node: Node) -> Tensor | None:
        """`where(isnan(p), 0, p) @ v`, torch's way to give zeros for a row that is all masked.

        RTX can't build that in 16 bits. Such a row is NaN after the product too, so it is cleared there.
        """
        select = self._view.makers.get(node.inputs[0])
        if not select or select.kind != "SELECT":
            return None
        condition, zero, weights = select.inputs
        maker = self._view.makers.get(weights)
        if not maker or self._operands(condition, "ISNAN") != [weights] or self.number(zero) != 0:
            return None
        softmax = self._view.makers[maker.inputs[0]] if follows_softmax(self._view, maker) else maker
        if softmax.kind != "SOFTMAX" or softmax.layer.axes != 1 << len(weights.shape) - 1:
            return None
        result = product(self._tensor(weights), self._tensor(node.inputs[1]))
        return result if self._has_finite_mask(softmax) else where(isnan(result), 0.0, result)

    def _has_finite_mask(self, softmax: Node) -> bool:
        """Then no row is NaN, and clearing them would cost a kernel for nothing."""
        kinds = {
            node.kind: node for raw in self._operands(softmax.inputs[0], "SUM") if (node := self._view.makers.get(raw))
        }
        fills = [self.number(raw) for raw in kinds["SELECT"].inputs[1:]] if "SELECT" in kinds else [None]
        return "MATRIX_MULTIPLY" in kinds and all(fill is not None and math.isfinite(fill) for fill in fills)

    def number(self, raw: Any) -> float | None:
        """Its value, if it is one constant number."""
        if math.prod(raw.shape) != 1 or -1 in tuple(raw.shape) or not (x := self._tensor(raw)).is_constant:
            return None
        return float(x.value.array.item())

    def _operands(self, raw: Any, op: str) -> list[Any]:
        node = self._view.makers.get(raw)
        is_op = node and node.kind in ("ELEMENTWISE", "UNARY", "REDUCE") and node.layer.op.name == op
        return node.inputs if node and is_op and (node.kind == "REDUCE") == (op == "AVG") else []

    def _beside(self, raws: list[Any], value: float) -> list[Any]:
        """The others, if one of them is this number."""
        found = [raw for raw in raws if math.isclose(self.number(raw) or 0, value, rel_tol=1e-6)]
        return [raw for raw in raws if raw is not found[0]] if found else []

    def _gelu(self, result: Any) -> Tensor | None:
        """`0.5 * x * (1 + erf(x / √2))`, with the factors in any order."""
        operands, beside = self._operands, self._beside
        outer = operands(result, "PROD")
        for inner, other in zip(outer, outer[::-1]):
            factors = beside([*operands(inner, "PROD"), other], 0.5)
            for x, gate in zip(factors, factors[::-1]) if len(factors) == 2 else ():
                for scaled in (raw for erf in beside(operands(gate, "SUM"), 1) for raw in operands(erf, "ERF")):
                    quotient = operands(scaled, "DIV")
                    divides = quotient[:1] == [x] and beside(quotient, math.sqrt(2))
                    if divides or beside(operands(scaled, "PROD"), math.sqrt(0.5)) == [x]:
                        return gelu(self._tensor(x))
        return None

    def _layer_norm(self, result: Any) -> Tensor | None:
        """`(x - mean) / sqrt(mean((x - mean) ** 2) + eps) * weight + bias`, over the last axis."""
        try:  # an empty list means another layer
            scaled, bias = self._with_vector(result, "SUM")
            normalized, weight = self._with_vector(scaled, "PROD")
            centred, root = self._operands(normalized, "DIV")
            (total,) = self._operands(root, "SQRT")
            variance, epsilon = self._operands(total, "SUM")
            base, exponent = self._operands(self._averaged(variance), "POW")
            x, mean = self._operands(centred, "SUB")
            is_norm = base is centred and self.number(exponent) == 2 and self._averaged(mean) is x
        except ValueError:
            return None
        if not is_norm or (eps := self.number(epsilon)) is None or not len(weight) == len(bias) == x.shape[-1]:
            return None
        return layer_norm(self._tensor(x), len(weight), weight, bias, eps)

    def _with_vector(self, raw: Any, op: str) -> tuple[Any, Tensor]:
        """The operands of a layer that applies a constant along the last axis."""
        pair = self._operands(raw, op)
        for x, vector in zip(pair, pair[::-1]):
            if set(tuple(vector.shape)[:-1]) == {1} and self._tensor(vector).is_constant:
                return x, reshape(self._tensor(vector), -1)
        raise ValueError

    def _averaged(self, raw: Any) -> Any:
        """The tensor whose mean over the last axis this is."""
        (x,) = self._operands(raw, "AVG")
        layer = self._view.makers[raw].layer
        return x if layer.keep_dims and layer.axes == 1 << len(x.shape) - 1 else None
