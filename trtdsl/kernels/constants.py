"""Reading a network's constants."""

from typing import Any

import numpy as np

from ..backend.layers import FLOATS
from ..graph import View


def constant_of(view: View, raw: Any) -> np.ndarray | None:
    """The numbers of a float constant."""
    node = view.makers.get(raw)
    if not node or node.kind != "CONSTANT" or raw.dtype.name not in FLOATS:
        return None
    values = view.graph.weights(node.layer, "weights")
    return None if values is None or not values.size else values.reshape(tuple(raw.shape))


def scalar_of(view: View, raw: Any) -> float | None:
    """The value of a constant whose numbers are all the same."""
    values = constant_of(view, raw)
    return float(values.flat[0]) if values is not None and (values == values.flat[0]).all() else None
