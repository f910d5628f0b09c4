"""A data set in COCO's JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

import trtdsl as td

from .labelled import class_named, read_text
from .objects import ObjectSet, Truth

LISTS = ("images", "annotations", "categories")


def read(path: Path) -> dict[str, Any] | None:
    """A file's contents, if they are COCO's annotations."""
    try:
        data = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise td.ArgumentError(f"{path}, line {error.lineno}: it isn't JSON ({error.msg})") from None
    return data if isinstance(data, dict) and all(isinstance(data.get(key), list) for key in LISTS) else None


@contextmanager
def _reading(path: Path, key: str, index: int) -> Iterator[None]:
    try:
        yield
    except td.Error:
        raise
    except KeyError as error:
        raise td.ArgumentError(f"{path}, {key}[{index}]: it has no {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise td.ArgumentError(f"{path}, {key}[{index}]: {error}") from None


def load(path: Path, data: dict[str, Any], task: str, names: Sequence[str]) -> ObjectSet:
    """Checks the annotations that were read from `path`, and finds their images."""
    files, categories = _files(path, data["images"]), {}
    for index, category in enumerate(data["categories"]):
        with _reading(path, "categories", index):
            categories[str(category["id"])] = str(category["name"])
    labels: dict[str, list[Truth]] = {file: [] for file, _ in files.values()}
    classes: dict[str, int] = {}  # only those in use: Roboflow adds one that stands for the whole set
    points = set()
    for index, entry in enumerate(data["annotations"]):
        with _reading(path, "annotations", index):
            image, category = str(entry["image_id"]), str(entry["category_id"])
            if image not in files or category not in categories:
                raise ValueError(
                    f"there is no image {image}" if image not in files else f"there is no category {category}"
                )
            if category not in classes:
                classes[category] = class_named(categories[category], names, path)
            file, size = files[image]
            labels[file].append(truth := _truth(entry, classes[category], task, size))
            points.add(np.shape(truth.keypoints if truth.keypoints is not None else ()))
            if len(points) > 1:
                raise ValueError("it has another number of keypoints than those before it")
    return ObjectSet(path, labels, names, [], task, is_relative=False)


def _files(path: Path, images: list[Any]) -> dict[str, tuple[str, tuple[int, int] | None]]:
    """For each image's id, its file and size."""
    here, split = path.parent, path.stem.rpartition("_")[2]  # as in annotations/instances_val2017.json
    above = Path(os.path.normpath(here / ".."))
    folders = [here, here / "images", here / "data", here / split, above / split, above / "images" / split]
    folders += [above / "images", above]
    files = {}
    for index, image in enumerate(images):
        with _reading(path, "images", index):
            name = image["file_name"].replace("\\", "/")
            folder = next((folder for folder in folders if os.path.isfile(folder / name)), None)
            if folder is None:
                raise ValueError(f"there is no {name} in {folders[0]}, or in a folder of images near it")
            folders = [folder]  # another might hold another split's image of the same name
            if str(image["id"]) in files:
                raise ValueError(f"another image has the id {image['id']} too")
            size = _upright_size(folder / name)
            declared = int(image.get("width") or 0), int(image.get("height") or 0)
            if size and all(declared) and size != declared:
                cause = "its EXIF data turns it" if size == declared[::-1] else "it was resized"
                raise ValueError(
                    f"{name} is labelled as {declared[0]}x{declared[1]}, but is {size[0]}x{size[1]}, perhaps as "
                    f"{cause}; use the image as it was labelled"
                )
            files[str(image["id"])] = str(folder / name), size
    return files


def _upright_size(path: Path) -> tuple[int, int] | None:
    """From the header alone. None for an image that can't be read, which scoring reports."""
    try:
        with Image.open(path) as image:
            # A PNG's own `getexif` decodes it, and Pillow gives a TIFF's size upright.
            turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (
                5,
                6,
                7,
                8,
            )
            return (image.height, image.width) if turned else image.size
    except Exception:  # a damaged file can make a decoder raise anything
        return None


def _truth(entry: dict[str, Any], label: int, task: str, size: tuple[int, int] | None) -> Truth:
    box = _numbers(entry["bbox"], "bbox")
    if box.shape != (4,) or box[2:].min() < 0:
        raise ValueError(f"its bbox must be [left, top, width, height], not {entry['bbox']}")
    truth = Truth(label, box, area=float(entry.get("area") or 0), is_crowd=bool(int(entry.get("iscrowd") or 0)))
    if task == "pose":
        points = _numbers(entry["keypoints"], "keypoints")
        if not points.size or points.size % 3:
            raise ValueError("its keypoints must be x, y and visibility for each point")
        truth.keypoints = points.reshape(-1, 3)
    elif task == "segment" and isinstance(rle := entry["segmentation"], dict):
        (height, width), counts = rle["size"], rle["counts"]
        if (size and size != (width, height)) or not (isinstance(counts, str) or sum(counts) == width * height):
            raise ValueError("its mask isn't of its image's size")
        truth.rle = rle
    elif task in ("segment", "obb"):
        parts = [_numbers(part, "polygon") for part in entry["segmentation"] or () if isinstance(part, list)]
        truth.polygons = [part.reshape(-1, 2) for part in parts if part.size >= 6 and part.size % 2 == 0]
        if not truth.polygons or any(part.size % 2 for part in parts):
            raise ValueError("its segmentation must be a list of polygons, each [x, y, x, y, x, y, ...]")
        if task == "obb" and [len(np.unique(part, axis=0)) for part in truth.polygons] != [4]:
            raise ValueError("its segmentation must be the 4 corners of an oriented box")
    return truth


def _numbers(values: Any, name: str) -> np.ndarray:
    numbers = np.array(values, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError(f"its {name} must hold numbers only")
    return numbers
