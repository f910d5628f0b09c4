"""From any source of weights to a Checkpoint."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.dtypes import to_numpy
from ..core.paths import as_path
from ..errors import ArgumentError, CheckpointError
from . import hub
from .checkpoint import Checkpoint
from .entries import choose_entry
from .files import read_file
from .folders import main_file, read_shards
from .saved_module import module_at


def read_checkpoint(source: Any, *, entry: str | None = None) -> Checkpoint:
    """Read the weights in a file, a folder, a Hugging Face repository, a mapping or a torch model.

    `entry` chooses among several state dicts, as in "ema" or "model.state_dict". No code in a file is ever run.
    """
    if entry is not None and not isinstance(entry, str):
        raise ArgumentError(f"entry must be a name such as 'ema', but got {entry!r}")
    tree: Any
    neighbour: Callable[[str], Path | None] | None = None
    if isinstance(source, Checkpoint):
        if entry in (None, source.entry):
            return source
        name, tree, flat, copy = source.source, source, source.flat, False
        neighbour = source.beside
    elif isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        path, tree, neighbour = _read(name, may_be_id=isinstance(source, str))
        if isinstance(tree, dict) and not tree:
            raise CheckpointError(f"{name} holds no model weights; save the model's state_dict()")
        flat, copy = path.suffix.lower() == ".wts", False
    elif isinstance(source, Mapping) or (hasattr(source, "state_dict") and not isinstance(source, type)):
        name, tree, flat, copy = f"the given {type(source).__name__}", source, False, True
    else:
        raise ArgumentError(
            f"can't read weights from a value of type {type(source).__name__}; "
            "pass a path, a Hugging Face id, a mapping of arrays or a model with state_dict()"
        )
    found, tensors = choose_entry(tree, entry, name)
    result = Checkpoint({key: _array(key, tensor, name, copy) for key, tensor in tensors.items()}, name, found, flat)
    result.module = module_at(source.module if isinstance(source, Checkpoint) else tree, found)
    result._neighbour = neighbour
    if found and isinstance(tree, dict):
        result.metadata = {key: value for key, value in tree.items() if key != found}
    return result


def _read(name: str, may_be_id: bool) -> tuple[Path, Any, Callable[[str], Path | None]]:
    """The file that a name leads to, its contents, and a function that finds the files beside it."""
    neighbour: Callable[[str], Path | None]
    try:
        if may_be_id and hub.is_id(name):
            path, locate = hub.resolve(name)
            neighbour = hub.Neighbours(name, path).find
        else:
            if "://" in name:
                raise CheckpointError(f"{name} is a URL; download the file and pass its path")
            path = as_path(name)
            path = main_file(path) if path.is_dir() else path
            locate, neighbour = path.parent.joinpath, functools.partial(_in_folder, path.absolute().parent)
        return path, read_shards(path, locate) if path.suffix.lower() == ".json" else read_file(path), neighbour
    except OSError as error:
        file = os.path.abspath(error.filename or name)
        raise CheckpointError(f"can't read {file}: {error.strerror or error}; check the path") from None


def _in_folder(folder: Path, name: str) -> Path | None:
    return folder / name if os.path.isfile(folder / name) else None


def _array(key: str, tensor: Any, source: str, copy: bool) -> np.ndarray:
    try:
        array = to_numpy(tensor)
    except (TypeError, ValueError, RuntimeError) as error:  # meta, sparse, quantized and lazy tensors
        raise CheckpointError(
            f"{key!r} in {source} isn't a dense tensor of an ordinary dtype ({error}); convert it to one"
        ) from None
    return array.astype(array.dtype.newbyteorder("="), order="C") if copy or not array.dtype.isnative else array
