"""A pickle as a list of instructions, to read and respell for torch's `weights_only` loader. Nothing is executed."""

import _compat_pickle
import io
import pickletools
from pathlib import Path
from typing import Any

from ..errors import CheckpointError
from .stand_ins import APPENDED

Op = tuple[str, Any, bytes]


def scan(path: Path, data: bytes, start: int) -> tuple[list[Op], int]:
    """The name, argument and bytes of each instruction of one pickle, and where it ends."""
    stream = io.BytesIO(data)
    stream.seek(start)
    try:
        ops: list[Op] = [(op.name, arg, data[at : stream.tell()]) for op, arg, at in pickletools.genops(stream)]
    except ValueError as error:
        raise CheckpointError(f"{path} is cut off or damaged ({error}); download or save it again") from None
    if ops[0][0] == "PROTO" and ops[0][1] > 3:
        raise CheckpointError(
            f"{path} uses pickle protocol {ops[0][1]}, which torch can't load safely; "
            "save it again without torch.save's pickle_protocol argument"
        )
    return ops, stream.tell()


def _binunicode(text: str) -> bytes:
    data = text.encode()
    return b"X" + len(data).to_bytes(4, "little") + data


def modernize(ops: list[Op]) -> list[Op]:
    """Respell the two things in legacy files that the `weights_only` loader has no instruction for."""
    ops = list(ops)
    steps = [index for index, op in enumerate(ops) if not op[0].endswith("PUT")]
    for step, index in enumerate(steps):
        name, arg, _ = ops[index]
        if name.endswith("BINSTRING"):  # from Python 2
            ops[index] = ("BINUNICODE", arg, _binunicode(arg))
        elif name == "BINPERSID" and step >= 6 and ops[steps[step - 6]][0] == "MARK":
            # A module's class is stored as the id ("module", class, file, source). It becomes a class lookup.
            ops[steps[step - 6]] = ("GLOBAL", "builtins getattr", b"cbuiltins\ngetattr\n(")
            ops[index] = ("REDUCE", None, b"R")
    return ops


def appends_as_items(ops: list[Op]) -> list[Op]:
    """The loader of most torch releases appends to nothing but a plain list, so not to a deque's stand-in."""
    known = {op.name: op for op in pickletools.opcodes}
    marker = _binunicode(APPENDED) + b"s"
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


def global_names(ops: list[Op]) -> set[str]:
    """Each global as the file spells it, which is Python 2's way, and as Python 3 does."""
    names = set()
    for module, _, name in {arg.partition(" ") for op, arg, _ in ops if op == "GLOBAL"}:
        renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
        names |= {f"{module}.{name}", ".".join(_compat_pickle.NAME_MAPPING.get((module, name), renamed))}
    return names


def without_views(ops: list[Op]) -> tuple[list[Op], dict[str, str]] | None:
    """A pickle whose storage ids lack their last part, a None, and the class of each storage by its key."""
    memo: dict[int, Any] = {}
    steps: list[tuple[int, str, Any]] = []
    kinds, dropped = {}, set()
    for index, (name, arg, _) in enumerate(ops):
        if name.endswith("PUT"):
            memo[arg] = steps[-1][2] if steps else None
            continue
        if name == "BINPERSID":  # MARK, "storage", class, key, device, size, view, TUPLE
            if len(steps) < 8 or (steps[-8][1], steps[-2][1]) != ("MARK", "NONE"):
                return None
            kinds[str(steps[-5][2])] = str(steps[-6][2]).partition(" ")[2]
            dropped.add(steps[-2][0])
        steps.append((index, name, memo.get(arg) if name.endswith("GET") else arg))
    return [op for index, op in enumerate(ops) if index not in dropped], kinds
