"""Files that are replaced in one step, and the size-bounded cache on disk."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
import xxhash

from ..errors import ArgumentError

_DIGEST = 16


def digest(*parts: Any) -> str:
    """A checksum of buffers, and of the reprs of anything else."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
    return state.hexdigest()


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. After a failure, `path` is as it was."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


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
        entries = []
        for path in cache_folder().iterdir():
            with contextlib.suppress(OSError):
                if path.suffix in (".trtdsl", ".partial"):
                    entries.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)
