"""A data set in YOLO's layout: finding each image's label file."""

import os
from collections.abc import Sequence
from pathlib import Path

import trtdsl as td

from . import yolo_labels
from .labelled import read_text
from .objects import ObjectSet
from .yolo_config import Config, check_names

CLASS_LIST = "classes.txt"  # which labelling tools leave among the labels


def load(source: Path, pictures: list[str], config: Config | None, task: str, names: Sequence[str]) -> ObjectSet:
    """Reads and checks the labels of `pictures`, which were found through `source`."""
    if not pictures:
        raise td.ArgumentError(f"there are no images for {source}")
    places = {picture: _places(picture) for picture in pictures}
    files = {picture: file for picture in pictures if (file := next(filter(os.path.lexists, places[picture]), None))}
    if not files:
        tried = " or ".join(map(str, places[pictures[0]]))
        raise td.ArgumentError(f"no image of {source} has labels: no COCO .json, and no file such as {tried}")
    classes = _classes(config, {file.parent for file in files.values()}, names)
    read = {picture: yolo_labels.read(file) for picture, file in files.items()}
    lines = {picture: list({line.values.tobytes(): line for line in each}.values()) for picture, each in read.items()}
    everything = [line for each in lines.values() for line in each]
    shape = config.keypoint_shape() if config else None
    if task == "pose" and everything and not shape:
        shape = yolo_labels.keypoint_shape(everything)
    labels = {p: [yolo_labels.truth(line, task, classes, shape) for line in lines.get(p, [])] for p in pictures}
    notes = _unpaired(pictures, files)
    if repeats := sum(map(len, read.values())) - len(everything):
        notes.append(f"lines that repeat another of their file are left out: {repeats}")
    return ObjectSet(source, labels, names, notes, task, is_relative=True)


def _places(picture: str) -> list[Path]:
    """Where an image's labels may be: under `labels` in place of the last `images`, or beside it."""
    beside = Path(os.path.abspath(picture)).with_suffix(".txt")
    images = next((folder for folder in beside.parents if folder.name == "images"), None)
    return [images.with_name("labels") / beside.relative_to(images), beside] if images else [beside]


def _classes(config: Config | None, folders: set[Path], names: Sequence[str]) -> list[int]:
    """The model's class for each id. DETR's and R-CNN's names have gaps, which YOLO's ids pass over."""
    lists = {config.path: config.names()} if config else {}
    for path in sorted(folder / CLASS_LIST for folder in folders):
        if not config and path.is_file():
            lines = [(name.strip(), line) for line, name in enumerate(read_text(path).splitlines(), 1) if name.strip()]
            lists[path] = dict(enumerate(lines))
    has_gaps = any(name == "N/A" for named in lists.values() for name, _ in named.values())
    classes = [label for label, name in enumerate(names) if has_gaps or name != "N/A"]
    for path, named in lists.items():
        check_names(path, named, [names[label] for label in classes])
    return classes


def _unpaired(pictures: list[str], files: dict[str, Path]) -> list[str]:
    notes, used = [], set(files.values())
    if bare := [picture for picture in pictures if picture not in files]:
        notes.append(f"images with no label file count as background: {len(bare)}, such as {bare[0]}")
    there = {path for folder in {file.parent for file in used} for path in folder.glob("[!.]*.txt")}
    if spare := sorted(path for path in there - used if path.name != CLASS_LIST):
        notes.append(f"label files with no image in the set are left out: {len(spare)}, such as {spare[0]}")
    return notes
