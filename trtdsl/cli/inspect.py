"""Describe a plan or a checkpoint, without running any of its code."""

import argparse
import json
import zipfile
from pathlib import Path

from .. import cuda
from ..checkpoints import read_checkpoint
from ..core.paths import as_path
from ..core.signature import show
from ..display.table import Table
from ..display.text import visible
from ..errors import Error
from ..runtime import Engine, files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a plan, or a checkpoint's file, folder or Hugging Face id")
    parser.add_argument("--entry", metavar="NAME", help="which state dict of a checkpoint to list, such as ema")


def run(args: argparse.Namespace) -> None:
    path = as_path(args.source)
    if files.is_engine(path) or (path.suffix.lower() in files.SUFFIXES and not zipfile.is_zipfile(path)):
        print("\n".join(map(visible, _engine(path))))
        return
    checkpoint = read_checkpoint(args.source, entry=args.entry)
    rows = [(name, array.dtype.name, show(array.shape), f"{array.size:,}") for name, array in checkpoint.items()]
    print(Table(("Name", "Type", "Shape", "Numbers"), rows, ("Numbers",)))
    numbers, size = (sum(getattr(array, what) for array in checkpoint.values()) for what in ("size", "nbytes"))
    entry = f", under {checkpoint.entry!r}" if checkpoint.entry else ""
    print(f"{len(checkpoint)} tensors, {numbers:,} numbers, {size / 2**20:.1f} MiB{entry}")


def _engine(path: Path) -> list[str]:
    engine, remarks = Engine(files.read(path)), []
    try:
        files.check_release(engine.serialized.plans[0], "It", strict=False)
        if engine.serialized.inputs is None and not cuda.has_gpu():
            remarks.append("It has no metadata beside it, and TensorRT reads a plan's inputs only on a GPU")
        else:
            engine.inputs  # noqa: B018 (a bare plan is loaded to find them)
    except Error as error:
        remarks += str(error).splitlines()
    serialized = engine.serialized
    lines = repr(engine).splitlines()
    for index, profile in enumerate(serialized.profiles):
        if profile:
            lines.append(f"  profile {index}: " + ", ".join(f"{d} = {d.min}:{d.opt}:{d.max}" for d in profile))
    if serialized.batch:
        lines.append(f"  rows are independent along {serialized.batch}, so other batches run on the exact profiles")
    if serialized.is_bundle:
        lines.append(f"  split into {len(serialized.plans)} plans, so only td.load runs it")
    if serialized.rewrites:
        lines.append(f"  rewrites: {', '.join(serialized.rewrites)}")
    if serialized.structure:
        lines.append("  refittable")
    lines.append(f"  check: {engine.verdict}")
    if serialized.expected:
        lines.append("  holds expected results, for `trtdsl check`")
    for key, value in serialized.notes.items():
        text = json.dumps(value, ensure_ascii=False)
        lines.append(f"  note {key}: {text[:80]}{'...' * (len(text) > 80)}")
    return lines + remarks
