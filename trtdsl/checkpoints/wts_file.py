"""tensorrtx's text format: a count line, then `name count hex...` for each tensor, as big-endian float32."""

import array
import contextlib
from pathlib import Path

import numpy as np

from ..errors import CheckpointError


def read_wts(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = ((f"{path}, line {number},", line) for number, line in enumerate(file, 1) if not line.isspace())
            where, first = next(lines, (str(path), ""))
            if not first.strip().isdecimal():
                raise CheckpointError(f"{where} should be the number of tensors, but is {first.strip()[:40]!r}")
            arrays: dict[str, np.ndarray] = {}
            for where, line in lines:
                name, bits = _tensor(where, line)
                if name in arrays:
                    raise CheckpointError(f"{where} repeats {name!r}; remove one of the two")
                arrays[name] = bits
    except UnicodeDecodeError:
        raise CheckpointError(f"{path} isn't UTF-8 text, as a .wts file must be; save it as that") from None
    if len(arrays) != int(first):
        problem = "is cut off" if len(arrays) < int(first) else "has a wrong count"
        raise CheckpointError(f"{path} {problem}: it announces {int(first)} tensors and holds {len(arrays)}")
    if 0 < max((bits.max(initial=0) for bits in arrays.values()), default=0) <= 0xFFFF:
        raise CheckpointError(f"{path} holds 16-bit values; write it again with float32 values")
    return {name: bits.view(np.float32) for name, bits in arrays.items()}


def _tensor(where: str, line: str) -> tuple[str, np.ndarray]:
    """A line's name, and the bits of its values."""
    name, size, text, *_ = *line.split(maxsplit=2), "", ""
    if not size.isdecimal():
        raise CheckpointError(f"{where} is cut off or damaged: it should be `name count hex...`, not {line[:60]!r}")
    count = int(size)
    with contextlib.suppress(ValueError):  # the usual spelling, eight bare digits a value, is read in one call
        if len(data := bytes.fromhex(text)) == 4 * count:
            return name, np.frombuffer(data, ">u4").astype(np.uint32)
    words = text.lower().replace("0x", "").split()
    # Values may lack leading zeros, so a short last one counts as cut only where all the others are padded.
    cut = words and not line[-1].isspace() and len(words[-1]) < 8 and all(len(word) == 8 for word in words[:-1])
    if len(words) != count or cut:
        raise CheckpointError(
            f"{where} is cut off or damaged: {name!r} announces {count} values and has {len(words) - bool(cut)}"
        )
    try:
        # Unlike NumPy 1, an `array` refuses a number that doesn't fit.
        return name, np.frombuffer(array.array("I", (int(word, 16) for word in words)), np.uint32)
    except (ValueError, OverflowError) as error:
        raise CheckpointError(f"{where} has a value of {name!r} that isn't float32 in hex ({error})") from None
