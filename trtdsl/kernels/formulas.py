"""Element-wise layers as a C++ formula, which a kernel applies to what it reads or writes.

Only functions that are finite wherever their arguments are may be in one, since it also runs on a row's padding.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.layers import FLOATS
from ..graph import Node, View
from ..passes.reading import transposition
from ..plugins.source import float_literal
from .buffers import Operand
from .constants import constant_of
from .indexing import Lost

_ACTIVATIONS = {
    "RELU": "larger({x}, 0)", "SIGMOID": "sigmoid({x})", "TANH": "tanhf({x})", "GELU_ERF": "gelu({x})",
    "GELU_TANH": "gelu_tanh({x})", "LEAKY_RELU": "{x} < 0 ? {x} * {alpha} : {x}",
    "CLIP": "larger(smaller({x}, {beta}), {alpha})", "HARD_SIGMOID": "larger(smaller({x} * {alpha} + {beta}, 1), 0)",
    "ELU": "{x} > 0 ? {x} : {alpha} * expm1f({x})",
    "SOFTPLUS": "{alpha} * ({x} * {beta} > 20 ? {x} * {beta} : log1pf(expf({x} * {beta})))",
}  # fmt: skip
_UNARY = {"NEG": "-{}", "ABS": "fabsf({})", "ERF": "erff({})"}
_BINARY = {"SUM": "{} + {}", "SUB": "{} - {}", "PROD": "{} * {}", "MAX": "larger({}, {})", "MIN": "smaller({}, {})"}
_COMPARISONS = {"GREATER": "{} > {}", "LESS": "{} < {}"}
_PRELU = "{0} < 0 ? {0} * {1} : {0}"
_MOST_OPERANDS = 2


@dataclass(frozen=True)
class Formula:
    """`v0` is the value that it starts from, and each line gives the next. `k` has the channel's own element of each
    vector, and `o` the element of each operand."""

    lines: tuple[str, ...] = ()
    vectors: tuple[np.ndarray, ...] = ()
    operands: tuple[Operand, ...] = ()

    @property
    def last(self) -> str:
        return f"v{len(self.lines)}"

    def then(self, line: str, *vectors: np.ndarray) -> "Formula":
        """With one more line, in which `{}` stands for the last value, and then for each of these vectors."""
        names = [f"k[{len(self.vectors) + number}]" for number in range(len(vectors))]
        return Formula((*self.lines, line.format(self.last, *names)), (*self.vectors, *vectors), self.operands)


@dataclass(frozen=True)
class Chain:
    """A formula as it grows, with the name and the order of axes of each tensor that it has computed."""

    formula: Formula
    values: Mapping[Any, tuple[str, tuple[int, ...]]]
    result: Any
    nodes: tuple[Node, ...] = ()

    @classmethod
    def start(cls, raw: Any, order: tuple[int, ...], formula: Formula = Formula()) -> "Chain":
        return cls(formula, {raw: (formula.last, order)}, raw)

    @property
    def order(self) -> tuple[int, ...]:
        return self.values[self.result][1]

    def through(self, view: View, node: Node, read: Callable[[Any, tuple[int, ...]], Operand]) -> "Chain":
        """With one more layer, or else Lost. `read` gives an operand for any other tensor that the layer takes."""
        own = [raw for raw in node.reads if raw in self.values]
        orders, output = {self.values[raw][1] for raw in own}, node.outputs[0]
        if len(orders) != 1 or output.dtype.name not in (*FLOATS, *["BOOL"] * (node.kind == "ELEMENTWISE")):
            raise Lost
        (order,), formula, name = orders, self.formula, self.values[own[0]][0]
        if (axes := transposition(node)) is not None:
            order = tuple(map(axes.index, order))
        elif node.kind not in ("CAST", "IDENTITY"):
            formula = self._extended(view, node, order, read)
            name = formula.last
        return Chain(formula, {**self.values, output: (name, order)}, output, (*self.nodes, node))

    def _extended(self, view: View, node: Node, order: tuple[int, ...], read: Callable[..., Operand]) -> Formula:
        formula, layer = self.formula, node.layer
        divides = node.kind == "ELEMENTWISE" and layer.op.name == "DIV"

        def name(raw: Any, inverted: bool = False) -> str:
            nonlocal formula
            if (values := constant_of(view, raw)) is not None:
                if (inverted and not values.all()) or not np.isfinite(values := values.astype(np.float32)).all():
                    raise Lost
                values = 1 / values if inverted else values
                if (values == values.flat[0]).all():
                    return f"({float_literal(float(values.flat[0]))})"
                if values.size == values.shape[order[-1]]:
                    formula = dataclasses.replace(formula, vectors=(*formula.vectors, values.reshape(-1)))
                    return f"k[{len(formula.vectors) - 1}]"
            if inverted or (raw not in self.values and len(formula.operands) == _MOST_OPERANDS):
                raise Lost
            if raw in self.values:
                return self.values[raw][0]
            formula = dataclasses.replace(formula, operands=(*formula.operands, read(raw, order)))
            return f"o[{len(formula.operands) - 1}]"

        if node.kind == "ACTIVATION" and layer.type.name in _ACTIVATIONS:
            numbers = {word: f"({float_literal(getattr(layer, word))})" for word in ("alpha", "beta")}
            line = _ACTIVATIONS[layer.type.name].format(x=name(node.inputs[0]), **numbers)
        elif node.kind == "UNARY" and layer.op.name in _UNARY:
            line = _UNARY[layer.op.name].format(name(node.inputs[0]))
        elif node.kind == "PARAMETRIC_RELU":
            line = _PRELU.format(*map(name, node.inputs))
        elif node.kind == "SELECT":
            line = "{} ? {} : {}".format(*map(name, node.inputs))
        elif node.kind == "ELEMENTWISE" and layer.op.name in _COMPARISONS:
            line = _COMPARISONS[layer.op.name].format(*map(name, node.inputs))
        elif node.kind == "ELEMENTWISE" and (divides or layer.op.name in _BINARY):
            op, names = "PROD" if divides else layer.op.name, [name(node.inputs[0]), name(node.inputs[1], divides)]
            gated = [x for x, gate in (names, names[::-1]) if op == "PROD" and self._line(gate) == f"sigmoid({x})"]
            line = f"silu({gated[0]})" if gated else _BINARY[op].format(*names)
        else:
            raise Lost
        return dataclasses.replace(formula, lines=(*formula.lines, line))

    def _line(self, name: str) -> str | None:
        return {f"v{number}": line for number, line in enumerate(self.formula.lines, 1)}.get(name)
