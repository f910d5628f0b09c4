"""Copies that keep RTX from a fusion.

A tensor is negated twice, or gathered whole. Either changes no bit and joins a neighbouring kernel, and unlike a
product with 1 or an identity layer, isn't optimized away.
"""

from typing import Any

import numpy as np

from ...backend import trt
from ...graph import Tensor, View


def gathered(view: View, raw: Any) -> Tensor:
    first = view.graph.constant(np.zeros(1, np.int32))  # a scalar index would become a slice
    return view.graph.emit("gather", view.graph.wrap(raw).unsqueeze(0).raw, first.raw, 0).squeeze(0)


def negated_twice(view: View, raw: Any) -> Tensor:
    return view.graph.emit("unary", view.graph.emit("unary", raw, trt.UnaryOperation.NEG).raw, trt.UnaryOperation.NEG)
