"""Telling a file's format, or what is wrong with it, from its first bytes. Suffixes such as .bin say little."""

import contextlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CheckpointError
from .onnx_file import read_onnx
from .safetensors_file import read_safetensors
from .torch_file import read_legacy, read_zip
from .wts_file import read_wts

SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".pth.tar", ".npz", ".wts")
_LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"


def read_file(path: Path) -> Any:
    """The file's contents: tensors in nested dicts and lists."""
    with path.open("rb") as file:
        head = file.read(512)
    if head[5:9] == b"\0\0\0{":  # a 64-bit length, then JSON
        return read_safetensors(path)
    if head.startswith(b"PK"):
        return _read_archive(path)
    if _LEGACY_MAGIC in head[:32]:
        return read_legacy(path)
    refuse_placeholder(path, head)
    if path.suffix.lower() == ".wts":
        return read_wts(path)
    if path.suffix.lower() == ".onnx":
        return read_onnx(path)
    if len(head) < 16 and b"\n" not in head:
        raise CheckpointError(f"{path} is cut off after {len(head)} bytes; download or save it again")
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        raise CheckpointError(
            f"{path} is a tar or gzip archive; unpack it. "
            "If it is in the tar format of PyTorch's first releases, load it with torch and save it again"
        )
    raise CheckpointError(
        f"{path} isn't a checkpoint in a known format (it starts with {head[:16]!r}); "
        "pass a file from safetensors, torch.save or numpy.savez, a tensorrtx .wts file or an .onnx file"
    )


def refuse_placeholder(path: Path, head: bytes) -> None:
    """Name the things that a failed download leaves in a file's place."""
    text = head.decode("utf-8-sig", errors="replace").lstrip().lower()
    if not text:
        raise CheckpointError(f"{path} is empty; download or save it again")
    if text.startswith("version https://git-lfs"):
        raise CheckpointError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull` in its repository")
    if text.startswith("<") and any(tag in text for tag in ("html", "<head", "<body", "<!--", "<?xml")):
        raise CheckpointError(f"{path} is an HTML page or a server's reply, not the weights; download the raw file")


def _read_archive(path: Path) -> Any:
    try:
        with _checked(path) as archive:
            names = archive.namelist()
            if all(name.endswith(".npy") for name in names):
                return _read_npz(path)
            folder = names[0].partition("/")[0]
            if f"{folder}/constants.pkl" in names:
                raise CheckpointError(
                    f"{path} is a TorchScript archive, which holds code. "
                    "If you trust it, pass torch.jit.load(path) in place of the path"
                )
            if f"{folder}/data.pkl" not in names:
                raise CheckpointError(f"{path} is a zip archive that holds {names[0]!r}, not a checkpoint; unpack it")
            return read_zip(path, archive.read(f"{folder}/data.pkl"))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise CheckpointError(f"{path} is cut off or damaged ({error}); download or save it again") from None


def _checked(path: Path) -> zipfile.ZipFile:
    """A zip whose members match their CRCs, which torch's reader ignores."""
    try:
        with contextlib.ExitStack() as stack:
            archive = stack.enter_context(zipfile.ZipFile(path))
            for info in archive.infolist():
                info.CRC = info.CRC or None  # type: ignore[assignment]  # 0 after torch's set_crc32_options(False)
                with archive.open(info) as member:
                    while info.CRC and member.read(2**20):
                        pass
            stack.pop_all()
            return archive
    except (RuntimeError, ValueError, OverflowError) as error:  # from flags, names and offsets that make no sense
        raise zipfile.BadZipFile(error) from None


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except ValueError as error:
        raise CheckpointError(
            f"can't read {path} ({error}); save each array under its own name, as in numpy.savez(path, **arrays)"
        ) from None
