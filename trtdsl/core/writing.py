"""Files that are replaced in one step, with no harm to what lies there or beside them."""

import contextlib
import errno
import hashlib
import os
import re
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import Error
from .paths import PathLike, as_path

# Windows has no flock, but it neither moves nor removes a file that is open.
if not (_WINDOWS := sys.platform == "win32"):
    import fcntl

# A writer holds a lock on its partial file. Earlier releases didn't, and theirs lack the prefix.
_PARTIAL = re.compile(r"\.(trtdsl-)?[0-9a-f]{32}\.partial")
_DAY = 24 * 3600


def destination(path: PathLike) -> Path:
    """The file that a write to `path` makes or replaces, past any links. An OSError says why there can be none."""

    def refusal(code: int, reason: str) -> OSError:
        return OSError(code, reason, os.fspath(path))

    given = as_path(path)
    if os.path.basename(path) in ("", ".", "..") and not given.is_dir():  # Path drops a last slash
        raise refusal(errno.EISDIR, "it names a folder; add the file's name")
    real = Path(os.path.realpath(given))
    with contextlib.suppress(FileNotFoundError):
        mode = given.stat().st_mode
        if stat.S_ISDIR(mode):
            raise refusal(errno.EISDIR, "it is a folder; add the file's name")
        if not stat.S_ISREG(mode):
            raise refusal(errno.EINVAL, "it is a pipe, a socket or a device; name an ordinary file")
        if not os.access(real, os.W_OK):
            raise refusal(errno.EACCES, "it is read-only")
    return real


def check_writable(path: PathLike) -> None:
    """Raises the OSError that `replacing` would, as far as that can be told without leaving a file or a folder."""
    with _held(next(filter(Path.exists, destination(path).parents)), uuid.uuid4().hex):
        pass


@contextlib.contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place, mode and owner of `path` once it is whole. After a failure, `path` is as it was."""
    real = destination(path)
    real.parent.mkdir(parents=True, exist_ok=True)
    _sweep(real.parent)
    with _held(real.parent, uuid.uuid4().hex) as file:
        if not _WINDOWS:
            _take_mode_and_owner(file, real)
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())
        if _WINDOWS:
            file.close()
        os.replace(file.name, real)


@contextlib.contextmanager
def failing_as(failure: type[Error], path: PathLike) -> Iterator[None]:
    """Turns an OSError into this error of ours, which says that `path` can't be written."""
    try:
        yield
    except OSError as error:
        raise failure(f"can't write {path}: {error.strerror}") from None


def write(path: PathLike, content: bytes, failure: type[Error]) -> None:
    """Replaces a whole file, or raises `failure`."""
    with failing_as(failure, path), replacing(path) as file:
        file.write(content)


def _take_mode_and_owner(file: BinaryIO, real: Path) -> None:
    with contextlib.suppress(OSError):  # there is no old file, or the file system has no modes
        old = real.stat()
        os.fchmod(file.fileno(), old.st_mode & 0o777)
        os.fchown(file.fileno(), -1, old.st_gid)
        os.fchown(file.fileno(), old.st_uid, -1)  # apart, since only root may


@contextlib.contextmanager
def alone(real: Path) -> Iterator[None]:
    """Makes those who write a file, and others that belong with it, take turns."""
    real.parent.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(os.fsencode(os.path.normcase(real.name))).hexdigest()[:32]
    if _WINDOWS:
        from filelock import FileLock

    with FileLock(real.parent / f".trtdsl-{key}.lock") if _WINDOWS else _held(real.parent, key):
        yield


@contextlib.contextmanager
def _held(folder: Path, key: str) -> Iterator[BinaryIO]:
    """A hidden file that is locked while it is in use, and then removed. The lock ends with the process."""
    path = folder / f".trtdsl-{key}.partial"
    while True:
        with path.open("wb") as file:
            if not _WINDOWS:
                with contextlib.suppress(OSError):  # where there are no locks, a sweep gets none either
                    fcntl.flock(file, fcntl.LOCK_EX)
            if _is_at(file, path):  # or it was removed before we had the lock
                try:
                    yield file
                finally:
                    if _WINDOWS:
                        with contextlib.suppress(OSError):  # on a full disk the last flush fails, but it closes
                            file.close()
                    path.unlink(missing_ok=True)
                return


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _sweep(folder: Path) -> None:
    """Removes the partial files of writers that were killed."""
    for path in folder.glob(".*.partial"):
        if (match := _PARTIAL.fullmatch(path.name)) and path.is_file():
            with contextlib.suppress(OSError):
                old = path.stat().st_mtime < time.time() - _DAY
                if _WINDOWS and old:
                    path.unlink()
                elif not _WINDOWS and (match[1] or old):
                    with path.open("r+b") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        if _is_at(file, path):
                            path.unlink()
