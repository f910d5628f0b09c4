"""Reading and writing images."""

import io
import os
import re
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import trtdsl as td

JPEG_SIDE = 65500  # the longest that the format allows
_NO_PICTURES = {"BUFR", "GRIB", "HDF5", "MPEG"}  # Pillow recognises these, and can't decode them


def read(path: str | Path, background: str = "white", note: Callable[[str], Any] = print) -> Image.Image:
    """An image as a viewer shows it: upright, in 8-bit RGB, with `background` behind what is transparent.

    `note` is told where that takes a guess, or leaves something out.
    """
    try:
        with open(os.path.expanduser(path), "rb") as file:
            image = _decoded(file if file.seekable() else io.BytesIO(file.read()), lambda text: note(f"{path} {text}"))
        return _on_background(image, background)
    except Image.UnidentifiedImageError:
        raise td.ArgumentError(f"{path} is not an image that Pillow can read; use JPEG, PNG or the like") from None
    except Exception as error:  # a damaged file can make a decoder raise anything
        cause = getattr(error, "strerror", None) or f"it is damaged, or too large ({error})"
        raise td.ArgumentError(f"can't read {path}: {cause}") from None


def as_shown(image: Image.Image) -> Image.Image:
    """Likewise for an image that is open already."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(np.asarray(image, np.float32), image.mode == "F", warnings.warn)
    return _on_background(image, "white")


def _on_background(image: Image.Image, background: str) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image.convert("RGB")


def _decoded(file: Any, note: Callable[[str], Any]) -> Image.Image:
    Image.open(file).verify()  # a PNG's checksums, which loading passes over
    opened: Any = Image.open(file)
    if (frames := getattr(opened, "n_frames", 1)) > 1 and opened.format != "MPO":  # that is a photo with a preview
        note(f"has {frames} frames, and only the first is used")
    is_deep = re.search(r"RGB[AX]?;16[BLN]", str(opened.tile))
    image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        return _in_8_bits(np.asarray(image, np.float32), image.mode == "F", note)
    if is_deep and (high := np.asarray(image)[..., :3]).max() < 64:
        colours = _in_8_bits(high * np.float32(256) + _low_bytes(file)[..., :3], False, note)
        return Image.merge(image.mode, [*colours.split(), *image.split()[3:]])
    return image


def _low_bytes(file: Any) -> np.ndarray:
    """Of 16-bit colours Pillow keeps the high bytes. Read in the other byte order, they give the low ones."""

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return swapped(args[0]), *args[1:]
        return args[:-1] + ("L" if args.endswith("B") else "B")

    opened: Any = Image.open(file)
    opened.tile = [tile._replace(args=swapped(tile.args)) for tile in opened.tile]
    return np.asarray(ImageOps.exif_transpose(opened))


def _in_8_bits(values: np.ndarray, is_float: bool, note: Callable[[str], Any]) -> Image.Image:
    """Cameras leave the upper bits unused, so white is the least of the usual ranges that holds every value."""
    peak = float(np.nan_to_num(values, posinf=0).max())
    ranges = [1] * is_float + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    white = next((top for top in ranges if peak <= top), peak)
    if white != (1 if is_float else 65535):
        note(f"has values up to {peak:g}, so {white:g} is taken as white")
    return Image.fromarray((np.nan_to_num(values, posinf=white) * (255 / white)).round().clip(0, 255).astype(np.uint8))


def identity(path: str | Path) -> tuple[int, int] | None:
    """What is the same for every name of a file. None if there is no such file."""
    try:
        found = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino


def check_folder(folder: Path) -> None:
    """Refuses a folder that images can't be written to, without making it."""
    nearest = next(filter(os.path.lexists, [folder.absolute(), *folder.absolute().parents]))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise td.ArgumentError(f"can't write images in {nearest}; choose another --save-to")


def write(image: Image.Image, path: Path) -> None:
    """Writes a PNG or a JPEG. One that is there already keeps its mode and its links, and is kept if encoding fails."""
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is no ordinary file")
        kind = "PNG" if path.suffix == ".png" else "JPEG"
        if kind == "JPEG" and max(image.size) > JPEG_SIDE:
            image = image.copy()
            image.thumbnail((JPEG_SIDE, JPEG_SIDE))
        image.save(content := io.BytesIO(), kind, quality=92)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
    except OSError as error:
        raise td.ArgumentError(f"can't write {path}: {error.strerror or error}; choose another --save-to") from None


def in_folder(folder: Path, others: Collection[str] = ()) -> list[str]:
    """The images in a folder, and the files with these other suffixes: at any depth, without hidden ones."""
    known = Image.registered_extensions().items()
    suffixes = {suffix for suffix, kind in known if kind in Image.OPEN and kind not in _NO_PICTURES}.union(others)
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(str(path) for path in paths if not any(p.startswith(".") for p in path.relative_to(folder).parts))
