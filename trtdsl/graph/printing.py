"""A constant's values as text, laid out as torch prints them."""

import numpy as np

from ..core import dtypes


def show_values(array: np.ndarray) -> str:
    """With three items at each end of an axis, if there are more than 1000 in all."""
    notes = [f"size={array.shape}"] if not array.size and array.ndim > 1 else []
    if array.dtype not in (dtypes.float32, dtypes.int64, dtypes.bool_):
        notes.append(f"dtype={array.dtype.name}")
    whole = True
    if dtypes.is_float(array.dtype):
        array = array.astype(np.float32, copy=False)
        whole = np.array_equal(array, np.trunc(array), equal_nan=True)
    text = np.array2string(
        array,
        max_line_width=80,
        precision=4,
        separator=", ",
        prefix="tensor(",
        threshold=1000,
        edgeitems=3,
        formatter={},  # in place of any that a library has set for all arrays, as Ultralytics does
        floatmode="maxprec" if whole else "fixed",
    )
    return f"tensor({', '.join([text, *notes])})"
