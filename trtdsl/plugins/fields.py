"""Creating a registered plugin from Python values. TensorRT checks neither a field's name nor its type, so we do."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend import messages, trt
from ..core import dtypes
from ..errors import PluginError

_NUMBERS: dict[str, Any] = {
    "FLOAT16": np.float16, "FLOAT32": np.float32, "FLOAT64": np.float64, "BF16": dtypes.bfloat16,
    "INT8": np.int8, "INT16": np.int16, "INT32": np.int32, "INT64": np.int64,
}  # fmt: skip


def encode(value: Any, kind: str) -> np.ndarray:
    """A field's memory, with an element for each that TensorRT counts. Raises ValueError for a value that won't do."""
    if kind in _NUMBERS:
        return _numbers(value, np.dtype(_NUMBERS[kind]))
    if kind == "CHAR" and isinstance(value, str):
        return np.frombuffer(value.encode() + b"\0", np.uint8)
    if kind == "DIMS":
        sizes = _numbers(value, np.dtype(np.int64))
        if len(sizes) > trt.Dims.MAX_DIMS:
            raise ValueError(f"it has more than {trt.Dims.MAX_DIMS} axes")
        layout = np.dtype([("rank", np.int32), ("sizes", np.int64, trt.Dims.MAX_DIMS)], align=True)
        return np.array([(len(sizes), np.pad(sizes, (0, trt.Dims.MAX_DIMS - len(sizes))))], layout)
    if not isinstance(value, bytes):
        raise ValueError(f"it must be {'a string or ' * (kind == 'CHAR')}bytes")
    return np.frombuffer(value, np.uint8)


def _numbers(value: Any, dtype: np.dtype) -> np.ndarray:
    given = dtypes.to_numpy(value).reshape(-1)
    whole = dtype.kind == "i"
    if given.size and given.dtype.kind not in "biu" and (whole or not dtypes.is_float(given.dtype)):
        raise ValueError(f"it must be {'whole ' * whole}numbers")
    with np.errstate(over="ignore"):
        array = given.astype(dtype)
    if (array != given).any() if whole else (np.isfinite(array) != np.isfinite(given)).any():
        raise ValueError("it is out of range")
    return array


def create(creator: Any, values: Mapping[str, Any]) -> tuple[Any, dict[str, np.ndarray]]:
    """A V3 or V2 plugin, and its fields' memory, which must outlive it."""
    declared = {field.name: field.type for field in creator.field_names or ()}
    arrays = {}
    for name, value in values.items():
        if name not in declared:
            near = difflib.get_close_matches(name, declared, 1)
            advice = f"did you mean {near[0]}?" if near else f"its fields are {', '.join(declared) or 'none'}"
            raise PluginError(f"the plugin {creator.name} has no field {name!r}; {advice}")
        try:
            arrays[name] = encode(value, declared[name].name)
        except ValueError as error:
            kind = declared[name].name.lower()
            raise PluginError(f"the {kind} field {name} of {creator.name} can't take {value!r}: {error}") from None
    # As plain records, since numpy offers no buffer over bf16.
    fields = [trt.PluginField(name, a.view(f"V{a.itemsize}"), declared[name]) for name, a in arrays.items()]
    collection = trt.PluginFieldCollection(fields)
    messages.take_errors()
    phase = [trt.TensorRTPhase.BUILD] if isinstance(creator, trt.IPluginCreatorV3One) else []
    if not phase and not isinstance(creator, trt.IPluginCreator):
        raise PluginError(f"{creator.name} was defined with tensorrt.plugin; add it with x.network.raw.add_plugin")
    plugin = creator.create_plugin(creator.name, collection, *phase)
    if plugin is None:
        unset = ", ".join(name for name in declared if name not in values)
        hint = f"; it was given no {unset}" if unset else ""
        raise PluginError(f"the plugin {creator.name} refuses these fields{hint}\n{messages.take_errors()}".strip())
    return plugin, arrays
