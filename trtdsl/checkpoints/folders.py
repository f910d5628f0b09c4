"""Folders of weights, and shards with an index."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import CheckpointError
from .entries import choose_entry
from .files import SUFFIXES, read_file, refuse_placeholder
from .report import some

# The names that Hugging Face's libraries save under, best first.
USUAL_FILES = [
    f"{name}{index}"
    for name in ("model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]


def main_file(folder: Path) -> Path:
    """The one checkpoint or index in a folder."""
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    choices = (
        [name for name in USUAL_FILES if name in names][:1]
        or [name for name in names if name.endswith(".index.json")]
        or [name for name in names if name.lower().endswith(SUFFIXES)]
        or [name for name in names if name.lower().endswith(".onnx")]
    )
    if not choices:
        raise CheckpointError(f"the folder {folder} holds no checkpoint; pass a file ({', '.join(SUFFIXES)})")
    if len(choices) > 1:
        raise CheckpointError(
            f"the folder {folder} holds several checkpoints and no single index: {some(choices)}. Pass one of them"
        )
    return folder / choices[0]


def read_shards(index: Path, locate: Callable[[str], Path]) -> dict[str, Any]:
    """The tensors that an index lists. `locate` gives the path of a shard."""
    data = index.read_bytes()
    refuse_placeholder(index, data[:512])
    try:
        places = json.loads(data)["weight_map"]
        files = {name: locate(name) for name in dict.fromkeys(places.values())}
    except ValueError as error:
        raise CheckpointError(f"{index} is cut off or damaged ({error}); download or save it again") from None
    except (KeyError, TypeError, AttributeError):
        raise CheckpointError(f"{index} isn't an index of shards, with a weight_map; pass the weights") from None
    if absent := [name for name, path in files.items() if not path.exists()]:
        raise CheckpointError(f"{index} lists shards that are missing: {some(absent)}. Download them to its folder")
    shards = {name: choose_entry(read_file(path), None, str(path))[1] for name, path in files.items()}
    for key, name in places.items():
        if key not in shards[name]:
            raise CheckpointError(f"{index} places {key!r} in {name}, which lacks it; download both again")
    return {key: shards[name][key] for key, name in places.items()}
