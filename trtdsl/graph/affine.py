"""Following the batch size through the layers that compute shapes.

An element of a tensor is a `Size`, or None if it is unknown but the same for every batch size, or `VARIES`.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.expr import INTEGER_OPS
from .view import Node, View

VARIES = object()
_LARGEST = 64  # elements of a tensor that can hold a shape
_WHOLE = ("INT32", "INT64", "BOOL")
_COMPARISONS = {"LESS": operator.lt, "GREATER": operator.gt, "EQUAL": operator.eq}
_OPERATIONS = INTEGER_OPS | _COMPARISONS | {"AND": operator.and_, "OR": operator.or_}


class Size(NamedTuple):
    """An integer at three batch sizes: the least, the least that is above 1, and the largest.

    It lies on a straight line from `low` to `high`. A batch of 1 is apart, since broadcasting treats it so.
    """

    least: int
    low: int
    high: int


def fixed(element: Any) -> int | None:
    """Its value, if that is known and the same for every batch size."""
    return element.low if isinstance(element, Size) and len(set(element)) == 1 else None


def varies(element: Any) -> bool:
    return element is not None and fixed(element) is None


def _stays_straight(name: str, a: Size, b: Size, result: Size, span: int) -> bool:
    gaps = a.low - b.low, a.high - b.high
    if name in ("SUM", "SUB") or (a.low, b.low) == (a.high, b.high):
        return True
    if name == "PROD":
        return a.low == a.high or b.low == b.high
    if name in ("MIN", "MAX"):
        return gaps[0] * gaps[1] >= 0
    if name == "EQUAL":
        return gaps == (0, 0) or gaps[0] * gaps[1] > 0
    # A comparison or a quotient is monotonic, so it is constant between two equal values.
    is_level = result.low == result.high
    if name == "FLOOR_DIV":
        return (is_level and b.low * b.high > 0) or (b.low == b.high and (a.high - a.low) // span % b.low == 0)
    return is_level and name in _COMPARISONS


def _combined(name: str, a: Any, b: Any, span: int) -> Any:
    if isinstance(a, Size) and isinstance(b, Size) and name in _OPERATIONS and (name != "FLOOR_DIV" or 0 not in b):
        result = Size(*(int(_OPERATIONS[name](x, y)) for x, y in zip(a, b)))
        return result if _stays_straight(name, a, b, result, span) else VARIES
    return VARIES if varies(a) or varies(b) else None


def _array(elements: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _mapped(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    arrays = tuple(np.broadcast_arrays(*arrays))
    return _array([function(*items) for items in zip(*(array.flat for array in arrays))], arrays[0].shape)


class Sizes:
    """What is known of the values of the tensors that hold no rows. `shapes` has each tensor's at the three sizes."""

    def __init__(self, view: View, shapes: Mapping[Any, Sequence[tuple[int, ...]]], batch: Size) -> None:
        self._graph, self._shapes, self._span = view.graph, shapes, batch.high - batch.low
        self._known: dict[Any, np.ndarray] = {}
        self._varying: set[Any] = set()
        for node in view.ordered():
            found = self._evaluate(node) if len(node.outputs) == 1 and self._can_hold_sizes(node.outputs[0]) else None
            if found is not None:
                self._known[node.outputs[0]] = found
            if any(map(self.vary, node.reads)) if found is None else any(map(varies, found.flat)):
                self._varying.update(raw for raw in node.outputs if len(set(shapes[raw])) == 1)

    def vary(self, raw: Any) -> bool:
        """Whether some element may depend on the batch size."""
        return raw in self._varying

    def of(self, raw: Any) -> np.ndarray:
        """The elements of a small tensor."""
        return self._known.get(raw, np.full(self._shapes[raw][0], VARIES if self.vary(raw) else None, object))

    def integers(self, raw: Any) -> list[int] | None:
        """The values, if all are known and fixed."""
        values = [fixed(element) for element in self._known[raw].flat] if raw in self._known else [None]
        return None if None in values else [value for value in values if value is not None]

    def _can_hold_sizes(self, raw: Any) -> bool:
        shape, *others = set(self._shapes[raw])
        return raw.dtype.name in _WHOLE and not others and len(shape) < 2 and sum(shape) <= _LARGEST

    def _evaluate(self, node: Node) -> np.ndarray | None:
        layer, shape = node.layer, self._shapes[node.outputs[0]][0]
        if node.kind == "SHAPE":
            return _array([Size(*sizes) for sizes in zip(*self._shapes[node.inputs[0]])], shape)
        if node.kind == "CONSTANT":
            values = self._graph.weights(layer, "weights")
            return None if values is None else _array([Size(*[int(value)] * 3) for value in values], shape)
        if not all(map(self._can_hold_sizes, node.reads)):
            return None
        operands = [self.of(raw) for raw in node.reads]
        match node.kind:
            case "SHUFFLE" | "SQUEEZE" | "UNSQUEEZE" | "IDENTITY":
                return operands[0].reshape(shape)
            case "CAST" if node.outputs[0].dtype.name != "BOOL":
                return operands[0]
            case "CONCATENATION":
                return np.concatenate(operands)
            case "GATHER" if (indices := self.integers(node.inputs[1])) is not None and layer.mode.name != "ND":
                return operands[0].take(indices, mode="wrap").reshape(shape)
            case "SLICE" if len(operands) == 1 and layer.mode.name == "STRICT_BOUNDS" and shape:
                return operands[0].take(layer.start[0] + layer.stride[0] * np.arange(shape[0]), mode="wrap")
            case "ELEMENTWISE":
                return _mapped(lambda a, b: _combined(layer.op.name, a, b, self._span), *operands)
            case "UNARY" if layer.op.name == "NOT":
                return _mapped(lambda a: _combined("SUB", Size(1, 1, 1), a, self._span), *operands)
        return None
