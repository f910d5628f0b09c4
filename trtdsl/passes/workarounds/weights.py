"""Weights that RTX would store twice."""

import math
from collections.abc import Iterator

from ...backend.layers import FLOATS, VIEWS
from ...graph import Node, View

_LARGE = 2**16  # elements


def stored_twice(view: View) -> Iterator[tuple[Node, int]]:
    """Products, each with the index of an operand that is such a matrix.

    In a profile where the other operand is a vector, RTX wants the summed axis last, and transposes a copy.
    """
    for node in (node for node in view.live if node.kind == "MATRIX_MULTIPLY"):
        for index, op, summed_first in (0, node.layer.op0, "TRANSPOSE"), (1, node.layer.op1, "NONE"):
            matrix, other = node.inputs[index], node.inputs[1 - index]
            maker = view.makers.get(matrix)
            while maker and maker.kind in VIEWS | {"CAST"} and -1 not in tuple(maker.outputs[0].shape):
                maker = view.makers.get(maker.inputs[0])
            is_weight = maker and maker.kind == "CONSTANT" and matrix.dtype.name in FLOATS
            if is_weight and op.name == summed_first and math.prod(matrix.shape) >= _LARGE and -1 in tuple(other.shape):
                yield node, index
