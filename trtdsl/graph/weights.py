"""Finding weights that a training run left as NaN or infinite."""

import numpy as np

from ..core import dtypes
from ..core.wording import listed
from .trace import Trace


def _is_finite(array: np.ndarray) -> bool:
    if array.dtype == dtypes.float16:  # numpy is several times faster on the bits
        return int((array.view(np.uint16) & 0x7FFF).max(initial=0)) < 0x7C00
    return not dtypes.is_float(array.dtype) or bool(np.isfinite(array).all())


def unsound(trace: Trace) -> str | None:
    """What is wrong with a network's weights, if anything. Infinity counts only in a `weight`, since masks hold it."""
    if all(map(_is_finite, trace.graph.buffers.values())):  # then any bad ones belong to modules that never ran
        return None
    names = [
        name
        for value, name in trace.weight_names.items()
        if value.array is not None
        and not _is_finite(value.array)
        and (name.endswith("weight") or np.isnan(value.array).any())
    ]
    if not names:
        return None
    advice = "use a checkpoint from before the training diverged"
    return f"these weights hold NaN or infinity: {listed(names)}; {advice}"
