"""The paths that users give."""

import os
from pathlib import Path

from ..errors import ArgumentError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A path that the user gave, with `~` expanded."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(name, bytes | bytearray | memoryview):
        raise ArgumentError("a path is needed, but got bytes; if they are a file's contents, write them to one first")
    if not isinstance(name, str) or "\0" in name:
        raise ArgumentError(f"a path is needed, but got {name!r:.80}")
    return Path(os.path.expanduser(name))
