"""What a checkpoint records beside its layers: names, the size of its images and how they are prepared."""

import math
from collections.abc import Mapping
from typing import Any

import trtdsl as td
from trtdsl import nn

from ..spec import Preprocessing
from . import convolutions
from .described import DescribedYOLO


def fields(value: Any) -> Mapping[str, Any]:
    """A dict, or an object's attributes. In a file both are dicts, but a live model has its objects."""
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def class_names(root: Any, count: int) -> list[str] | None:
    """None unless there is one for each class."""
    names = root.attributes.get("names")
    names = dict(enumerate(names)) if isinstance(names, list | tuple) else fields(names)
    names = {str(index): str(name) for index, name in names.items()}
    indices = [str(index) for index in range(count)]
    return [names[index] for index in indices] if set(names) == set(indices) else None


def training_size(root: Any, metadata: Mapping[str, Any], stride: int) -> tuple[int, int] | None:
    """The height and width, rounded up to the stride as training does."""
    for arguments in metadata.get("train_args"), metadata.get("opt"), root.attributes.get("args"):
        size = fields(arguments).get("imgsz")
        sides: list[Any] = list(size) if isinstance(size, list | tuple) else [size]
        if len(sides) in (1, 2) and all(isinstance(side, int) and side > 0 for side in sides):
            return stride * math.ceil(sides[0] / stride), stride * math.ceil(sides[-1] / stride)
    return None


def input_channels(root: Any, model: DescribedYOLO) -> int:
    """The first convolution's, since a user may have replaced it. After an unusual first layer, the config's."""
    layer, phases = next(layer for layer in model.model if type(layer) is not nn.Identity), 1
    if type(layer) is convolutions.Focus:
        layer, phases = layer.conv, 4
    if isinstance(layer, convolutions.Conv):
        layer = layer.conv
    if isinstance(layer, nn.Conv2d):
        return layer.in_channels // phases
    config = fields(root.attributes.get("yaml"))
    return config.get("channels") or config.get("ch") or 3


def _step_fields(step: Any) -> Mapping[str, Any]:
    """torchvision's transforms are modules, which a file gives as state dicts."""
    module = td.read_checkpoint(step).module if isinstance(step, Mapping) and not step else None
    return module.attributes if module else fields(step)


def classifier_preprocessing(root: Any, model: DescribedYOLO) -> Preprocessing:
    """The centre square of an image, normalised as upstream's predictor does it."""
    height, width = model.size or (224, 224)
    statistics: dict[str, Any] = {"interpolation": "linear"}  # the original YOLOv5's: OpenCV, and ImageNet's statistics
    if model.gives_probabilities:
        statistics = {"mean": (0.0,) * model.channels, "std": (1.0,) * model.channels}
        for step in map(_step_fields, fields(root.attributes.get("transforms")).get("transforms", ())):
            if "mean" in step and "std" in step:
                statistics = {name: tuple(round(float(value), 6) for value in step[name]) for name in statistics}
    if height != width:
        return Preprocessing(resize=0, size=f"{height}x{width}", **statistics)
    return Preprocessing(resize=height, size=height, **statistics)
