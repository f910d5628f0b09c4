"""Checksums of what an engine was made from, by which a later --run tells that it has changed."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import xxhash

from trtdsl.command import hub_id

from ..media import pictures
from ..models.records.finding import is_a_librarys
from .annotating import is_annotated

_ENDINGS = (".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".tar", ".npz", ".wts", ".index.json", "config.json")
_CONFIGS = (
    "config.json",
    "preprocessor_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "*_Pooling/config.json",
)
_ON_THE_HUB = [name + index for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")]


def _contents(paths: Iterable[Path]) -> str | None:
    """By content, so that a copy, or a file that was only touched, counts as the same."""
    total = xxhash.xxh3_128()
    try:
        for path in sorted(paths):
            own = xxhash.xxh3_128()
            with path.open("rb") as file:
                while block := file.read(2**20):
                    own.update(block)
            total.update(own.digest())
    except OSError:
        return None
    return total.hexdigest()


def weight_files(path: Path) -> list[Path]:
    """A checkpoint's file, or the checkpoints in a folder or beside an index of shards, and the configs with them."""
    folder, found = path if path.is_dir() else path.parent, {path}
    if path.is_dir() or path.suffix.lower() == ".json":
        found.update(file for file in folder.glob("[!.]*") if file.name.lower().endswith(_ENDINGS))
    if (config := folder / "config.json").is_file() and is_a_librarys(config):
        found.update(file for pattern in _CONFIGS for file in folder.glob(pattern))
    return sorted(filter(Path.is_file, found))


def of_weights(source: str | None) -> str | None:
    """None if they aren't on this machine, as where only the plan was deployed."""
    if not source:
        return None
    if os.path.exists(source):
        return _contents(weight_files(Path(source)))
    from huggingface_hub import try_to_load_from_cache

    repo, revision, file = hub_id(source)
    for name in [file] if file else _ON_THE_HUB:
        with contextlib.suppress(ValueError):  # a path that is no id
            if isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
                return _contents(weight_files(Path(cached)))
    return None


def of_calibration(source: str | None, name: str) -> str | None:
    """Likewise. The images that the model `name` annotated don't count, since a run may put them there."""
    if not source or not (path := Path(source)).is_dir():
        return _contents([Path(source)]) if source else None
    shown = (Path(file) for file in pictures.in_folder(path) if not is_annotated(file, name))
    return _contents([*shown, *filter(Path.is_file, path.rglob("*.txt"))])
