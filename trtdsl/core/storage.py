"""Checksums, and the size-bounded cache on disk."""

import contextlib
import os
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from ..errors import ArgumentError
from .writing import replacing

_DIGEST = 16
_SMALL = 2**14  # entries that fill the cache


def digest(*parts: Any) -> str:
    """A checksum of buffers, and of the reprs of anything else."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
    return state.hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("TRTDSL_CACHE_DIR") or platformdirs.user_cache_path("trtdsl")).expanduser() / "entries"


def _limit() -> float:
    text = os.environ.get("TRTDSL_CACHE_GB") or "4"
    try:
        return float(text) * 2**30
    except ValueError:
        raise ArgumentError(f"TRTDSL_CACHE_GB must be a number, but is {text!r}") from None


def recall(key: str) -> bytes | None:
    """A cached entry. One that is damaged, or that another process just removed, is a miss."""
    path = cache_folder() / f"{key}.trtdsl"
    try:
        with path.open("rb", buffering=0) as file:
            checksum, data = file.read(_DIGEST), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data if checksum.hex() == digest(data) else None


def remember(key: str, data: bytes) -> None:
    """Caches an entry, and drops the least recently used past the limit. A cache that can't be written is skipped."""
    room = _limit()
    if len(data) > room:
        return
    with contextlib.suppress(OSError):
        with replacing(cache_folder() / f"{key}.trtdsl", durable=False) as file:
            file.write(bytes.fromhex(digest(data)))
            file.write(data)
        if len(data) < room / _SMALL and not key.endswith("00"):
            return  # tuning adds thousands of small entries, and each look at them all takes longer than a compilation
        entries = []
        for path in cache_folder().glob("*.trtdsl"):
            with contextlib.suppress(OSError):
                entries.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)
