"""Files from torch.save. They always go through torch's `weights_only` loader, which imports and calls nothing
that a file names. It is given stand-ins for the classes that it doesn't know."""

import io
import threading
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from ..errors import CheckpointError
from .pickles import Op, appends_as_items, global_names, modernize, scan, without_views
from .stand_ins import StandIn, plain, stand_in_class, stand_in_for

# Pickles call these to look up a class, and then call the result.
_CLASS_LOOKUPS = {"builtins.getattr", "dill._dill._load_type"}
_SAFE_GLOBALS_LOCK = threading.Lock()  # torch keeps one list of them for the whole process

_WIDTHS = {"Half": 2, "BFloat16": 2, "Short": 2, "Float": 4, "Int": 4, "QInt32": 4, "Double": 8, "Long": 8}
_WIDTHS |= {"ComplexFloat": 8, "ComplexDouble": 16}  # the bytes of a storage's element, where that isn't 1


def read_zip(path: Path, pickle: bytes) -> Any:
    ops = scan(path, pickle, 0)[0]
    try:
        with path.open("rb") as file:  # given a path, torch would trust its suffix
            return _load(path, file, ops)
    except CheckpointError as error:
        if "lists, but got" not in str(error):
            raise
    # Only now, since it takes a copy of the whole file.
    with zipfile.ZipFile(path) as source:
        return _load(
            path, _zipped(ops, ((name.partition("/")[2], source.read(name)) for name in source.namelist())), ops
        )


def read_legacy(path: Path) -> Any:
    """Later torch releases have a `weights_only` loader only for the zip format, so the file is repacked as that."""
    data = path.read_bytes()
    start = 0
    for _ in range(3):  # the magic number, the format's version and the system's description
        start = scan(path, data, start)[1]
    ops, end = scan(path, data, start)
    ops = modernize(ops)
    if (found := without_views(ops)) is None:  # storages that are views of others have no zip form
        pickle = b"".join(op[2] for op in appends_as_items(ops))
        return _load(path, io.BytesIO(b"".join([data[:start], pickle, memoryview(data)[end:]])), ops)
    ops, kinds = found
    return _load(path, _zipped(ops, [("version", b"3"), *_storages(path, data, end, kinds)]), ops)


def _storages(path: Path, data: bytes, start: int, kinds: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """After the pickle comes a list of the keys, and then each storage's count of elements and its bytes."""
    listing, start = scan(path, data, start)
    for key in (arg for name, arg, _ in listing if name.endswith(("UNICODE", "STRING"))):
        width = _WIDTHS.get(kinds.get(key, "").removesuffix("Storage"), 1)
        end = start + 8 + int.from_bytes(data[start : start + 8], "little") * width
        if end > len(data):
            raise CheckpointError(f"{path} is cut off or damaged; download or save it again")
        yield f"data/{key}", memoryview(data)[start + 8 : end]
        start = end


def _zipped(ops: list[Op], members: Iterable[tuple[str, Any]]) -> io.BytesIO:
    """A file in torch's zip format, with this pickle."""
    with zipfile.ZipFile(memory := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"".join(op[2] for op in appends_as_items(ops)))
        for name, content in members:
            if name != "data.pkl":
                archive.writestr(f"archive/{name}", content)
    memory.seek(0)
    return memory


def _load(path: Path, file: Any, ops: list[Op]) -> Any:
    import torch

    # torch consults its own list first, so tensors and plain containers are built as usual.
    stand_ins = [(stand_in_class if name in _CLASS_LOOKUPS else stand_in_for(name), name) for name in global_names(ops)]
    try:
        with _SAFE_GLOBALS_LOCK, torch.serialization.safe_globals([(StandIn, "trtdsl.StandIn"), *stand_ins]):
            return plain(torch.load(file, map_location="cpu", weights_only=True, mmap=False), {})
    except UnpicklingError as error:
        # torch wraps the cause in advice to load the file unsafely.
        raise CheckpointError(
            f"{path} can't be read without running its code ({error.__context__ or error}). "
            "If you trust it, load it with torch and pass the result"
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise CheckpointError(f"{path} is cut off or damaged ({error}); download or save it again") from error
