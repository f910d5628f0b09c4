"""Safetensors as views of a memory map. The library's own numpy loader would copy every tensor."""

import json
import mmap
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from ..errors import CheckpointError

_DTYPES: dict[str, Any] = {
    "F64": "f8", "F32": "f4", "F16": "f2", "BF16": ml_dtypes.bfloat16, "C64": "c8", "BOOL": "?",
    "I64": "i8", "I32": "i4", "I16": "i2", "I8": "i1", "U64": "u8", "U32": "u4", "U16": "u2", "U8": "u1",
    "F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2, "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}  # fmt: skip


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        safe_open(path, framework="numpy")  # checks the header against the file's size
    except SafetensorError as error:
        raise CheckpointError(f"{path} is cut off or damaged ({error}); download or save it again") from None
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()  # first, since on Windows mapping a file rewinds it
        data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)[start:]
    header.pop("__metadata__", None)
    arrays = {}
    for key, info in header.items():
        if info["dtype"] not in _DTYPES:
            raise CheckpointError(f"{key!r} in {path} has the unsupported type {info['dtype']}; save it in a wider one")
        start, end = info["data_offsets"]
        array = data[start:end].view(_DTYPES[info["dtype"]]).reshape(info["shape"])
        arrays[key] = np.require(array, requirements="A")  # early writers didn't pad the header
    return arrays
