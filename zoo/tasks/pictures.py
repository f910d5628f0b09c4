"""Reading and writing pictures."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import trtdsl as td


def read(path: str | Path, background: str = "white") -> Image.Image:
    """A picture as a viewer shows it: upright, in 8-bit RGB, with `background` behind what is transparent."""
    try:
        with Image.open(Path(path).expanduser()) as file:
            image = ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise td.ArgumentError(f"{path} is no picture that Pillow can read; use JPEG, PNG or the like") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise td.ArgumentError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        peak = values.max()
        white = 1 if image.mode == "F" and peak <= 1 else 255 if peak <= 255 else max(peak, 65535)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image.convert("RGB")


def write(image: Image.Image, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=92)
    except OSError as error:
        raise td.ArgumentError(f"can't write {path}: {error.strerror or error}; choose another --save-to") from None


def in_folder(folder: Path) -> list[str]:
    """The pictures in a folder, at any depth, without hidden files."""
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(str(path) for path in paths if not any(p.startswith(".") for p in path.relative_to(folder).parts))
