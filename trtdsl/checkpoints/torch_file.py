"""Files from torch.save. They always go through torch's `weights_only` loader, which imports and calls nothing
that a file names. It is given stand-ins for the classes that it doesn't know."""

import _compat_pickle
import io
import pickletools
import threading
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from ..errors import CheckpointError
from .stand_ins import APPENDED, StandIn, plain, stand_in_class

# Pickles call these to look up a class, and then call the result.
_CLASS_LOOKUPS = {"builtins.getattr", "dill._dill._load_type"}
_SAFE_GLOBALS_LOCK = threading.Lock()  # torch keeps one list of them for the whole process

_Op = tuple[str, Any, bytes]


def read_zip(path: Path, pickle: bytes) -> Any:
    ops = _scan(path, pickle, 0)[0]
    try:
        with path.open("rb") as file:  # given a path, torch would trust its suffix
            return _load(path, file, ops)
    except CheckpointError as error:
        if "lists, but got" not in str(error):
            raise
    # Only now, since it takes a copy of the whole file.
    respelled = b"".join(op[2] for op in _appends_as_items(ops))
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(memory := io.BytesIO(), "w") as copy:
        for name in source.namelist():
            copy.writestr(name, respelled if name.partition("/")[2] == "data.pkl" else source.read(name))
    memory.seek(0)
    return _load(path, memory, ops)


def read_legacy(path: Path) -> Any:
    data = path.read_bytes()
    start = 0
    for _ in range(3):  # the magic number, the format's version and the system's description
        start = _scan(path, data, start)[1]
    ops, end = _scan(path, data, start)
    ops = _modernize(_appends_as_items(ops))
    return _load(path, io.BytesIO(b"".join([data[:start], *(op[2] for op in ops), memoryview(data)[end:]])), ops)


def _scan(path: Path, data: bytes, start: int) -> tuple[list[_Op], int]:
    """The name, argument and bytes of each instruction of one pickle, and where it ends. Nothing is executed."""
    stream = io.BytesIO(data)
    stream.seek(start)
    try:
        ops: list[_Op] = [(op.name, arg, data[at : stream.tell()]) for op, arg, at in pickletools.genops(stream)]
    except ValueError as error:
        raise CheckpointError(f"{path} is cut off or damaged ({error}); download or save it again") from None
    if ops[0][0] == "PROTO" and ops[0][1] > 3:
        raise CheckpointError(
            f"{path} uses pickle protocol {ops[0][1]}, which torch can't load safely; "
            "save it again without torch.save's pickle_protocol argument"
        )
    return ops, stream.tell()


def _modernize(ops: list[_Op]) -> list[_Op]:
    """Respell the two things in legacy files that the `weights_only` loader has no instruction for."""
    ops = list(ops)
    steps = [index for index, op in enumerate(ops) if not op[0].endswith("PUT")]
    for step, index in enumerate(steps):
        name, arg, _ = ops[index]
        if name.endswith("BINSTRING"):  # from Python 2
            text = arg.encode()
            ops[index] = ("BINUNICODE", arg, b"X" + len(text).to_bytes(4, "little") + text)
        elif name == "BINPERSID" and step >= 6 and ops[steps[step - 6]][0] == "MARK":
            # A module's class is stored as the id ("module", class, file, source). It becomes a class lookup.
            ops[steps[step - 6]] = ("GLOBAL", "builtins getattr", b"cbuiltins\ngetattr\n(")
            ops[index] = ("REDUCE", None, b"R")
    return ops


def _appends_as_items(ops: list[_Op]) -> list[_Op]:
    """The loader of older torch releases appends to nothing but a plain list, so not to a deque's stand-in."""
    known = {op.name: op for op in pickletools.opcodes}
    marker = b"X" + len(APPENDED).to_bytes(4, "little") + APPENDED.encode() + b"s"
    stack: list[str] = []  # the instruction that made each value
    result = []
    for name, arg, code in ops:
        before, after = known[name].stack_before, known[name].stack_after
        count = len(before)
        if pickletools.markobject in before:
            while stack and stack.pop() != "MARK":
                pass
            count = before.index(pickletools.markobject)
        taken = stack[max(len(stack) - count, 0) :]
        del stack[len(stack) - len(taken) :]
        if name in ("APPEND", "APPENDS"):
            if taken[:1] in (["REDUCE"], ["NEWOBJ"]):
                code = (b"\x85" if name == "APPEND" else b"t") + marker
            stack += taken[:1]
        else:
            stack += [name] * len(after)
        result.append((name, arg, code))
    return result


def _global_names(ops: list[_Op]) -> set[str]:
    """Each global as the file spells it, which is Python 2's way, and as Python 3 does."""
    names = set()
    for module, _, name in {arg.partition(" ") for op, arg, _ in ops if op == "GLOBAL"}:
        renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
        names |= {f"{module}.{name}", ".".join(_compat_pickle.NAME_MAPPING.get((module, name), renamed))}
    return names


def _load(path: Path, file: Any, ops: list[_Op]) -> Any:
    import torch

    # torch consults its own list first, so tensors and plain containers are built as usual.
    stand_ins = [(stand_in_class if name in _CLASS_LOOKUPS else StandIn, name) for name in _global_names(ops)]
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
