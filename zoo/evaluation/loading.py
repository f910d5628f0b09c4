"""Telling which kind of labels a folder or file holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trtdsl as td

from ..media import pictures
from . import classification, coco, yolo
from .labelled import LabelledSet, require, split_of
from .objects import MEASURES
from .yolo_config import Config

YAML = (".yaml", ".yml")


def load(folder_or_file: str | Path, task: str, names: Sequence[str]) -> LabelledSet:
    """Finds and checks the labels for a model of that task and those class names, without decoding an image."""
    if task != "classify" and task not in MEASURES:
        kind = {"semantic": "semantic segmentation", "embed": "embeddings"}.get(task, repr(task))
        raise td.ArgumentError(f"{kind} can't be scored, only classes, boxes, instance masks, poses and oriented boxes")
    path = Path(os.path.expanduser(folder_or_file))
    if not os.path.exists(path):
        raise td.ArgumentError(f"there is no {path}")
    if task == "classify":
        return classification.load(path, names)
    require("pycocotools", "pycocotools")
    if path.is_dir():
        return _in_folder(path, task, names)
    if path.suffix.lower() in YAML:
        config = Config(path)
        return yolo.load(path, config.pictures(), config, task, names)
    if path.suffix.lower() == ".json" and (data := coco.read(path)):
        return coco.load(path, data, task, names)
    raise td.ArgumentError(f"{path} is neither a data.yaml, nor COCO's JSON with images, annotations and categories")


def _in_folder(root: Path, task: str, names: Sequence[str]) -> LabelledSet:
    config = _config(root)
    if config and config.split:
        return yolo.load(config.path, config.pictures(), config, task, names)
    folder = split_of(root) or root
    for place in dict.fromkeys([folder, folder / "annotations", root, root / "annotations"]):
        if found := _annotations(place, task):
            return coco.load(*found, task, names)
    if (folder / "images").is_dir():
        folder = folder / "images"
    folder = split_of(folder) or folder
    # A split's folder, such as images/val, lies up to two below the file that names its classes.
    above = (parent / "data.yaml" for parent in Path(os.path.abspath(folder)).parents[:2])
    config = config or next((Config(path) for path in above if path.is_file()), None)
    return yolo.load(folder, pictures.in_folder(folder), config, task, names)


def _config(folder: Path) -> Config | None:
    if (folder / "data.yaml").is_file():
        return Config(folder / "data.yaml")
    configs = [Config(path) for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in YAML]
    configs = [config for config in configs if config.names()]
    _check_single([config.path for config in configs])
    return configs[0] if configs else None


def _annotations(folder: Path, task: str) -> tuple[Path, dict[str, Any]] | None:
    """COCO itself has six large files in one folder, so their names choose before any is read."""
    paths = sorted(folder.glob("[!.]*.json"))
    for word in ("val", "keypoints" if task == "pose" else "instances"):
        paths = [path for path in paths if word in path.name.lower()] or paths
    found = [(path, data) for path in paths if (data := coco.read(path))]
    _check_single([path for path, _ in found])
    return found[0] if found else None


def _check_single(paths: list[Path]) -> None:
    if len(paths) > 1:
        raise td.ArgumentError(f"{' and '.join(map(str, paths[:3]))} each describe a data set; give the one to score")
