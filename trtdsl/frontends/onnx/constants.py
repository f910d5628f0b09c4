"""The parser's layers that only reshape, cast or combine constants, as arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend.datatypes import from_trt
from ...backend.layers import VIEWS
from ...graph import Node, Tensor, View
from ...ops.base import constant
from ...ops.elementwise import binary

_FLOATS, _INTEGERS = ("FLOAT", "HALF"), ("INT32", "INT64")
_WHOLE = ("SUM", "SUB", "PROD", "MIN", "MAX", "FLOOR_DIV")


def folded(view: View, node: Node, operands: Sequence[Any], converts: bool) -> Tensor | None:
    """The result, if it is such a constant. Floats are float32, and unless it `converts`, none is rounded otherwise."""
    kind = node.outputs[0].dtype.name if len(node.outputs) == 1 else ""
    if node.kind not in ("CONSTANT", "CAST", "ELEMENTWISE", *VIEWS) or kind not in (*_FLOATS, *_INTEGERS):
        return None
    shape, dtype = tuple(node.outputs[0].shape), np.float32 if kind in _FLOATS else from_trt(node.outputs[0].dtype)
    if node.kind == "CONSTANT":
        return constant(np.asarray(view.graph.weights(node.layer, "weights"), dtype).reshape(shape))
    x, *rest = operands
    if not getattr(x, "is_constant", False) or -1 in shape:
        return None
    array = x.value.array
    if node.kind == "ELEMENTWISE":
        is_exact = converts if kind in _FLOATS else node.layer.op.name in _WHOLE
        return binary(node.layer.op.name, x, *rest) if is_exact and rest[0].is_constant else None
    if node.kind == "CAST" or array.dtype != dtype:
        is_exact = (kind == "FLOAT" or converts) if kind in _FLOATS else np.can_cast(array.dtype, dtype)
        return constant(array.astype(dtype, copy=False)) if is_exact else None
    if node.kind != "SHUFFLE":
        return constant(array.reshape(shape))
    first = [node.layer.first_transpose[axis] for axis in range(array.ndim)]
    second = [node.layer.second_transpose[axis] for axis in range(len(shape))]
    return constant(array.transpose(first).reshape([shape[axis] for axis in np.argsort(second)]).transpose(second))
