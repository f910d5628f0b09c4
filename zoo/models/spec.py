"""What a family declares about each of its models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtdsl import nn

from .records.config import Config, Reader


@dataclass(frozen=True)
class Preprocessing:
    """How an input is prepared. The defaults are torchvision's usual ones for ImageNet."""

    resize: int = 256  # the shorter side, before a classifier's centre crop to `size`; 0 stretches the whole image
    size: int | str = 224  # the default of --size
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of each channel, for pixels from 0 to 1
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


# For weights that were trained on pixels from -1 to 1, and from 0 to 1.
SIGNED: dict[str, Any] = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
UNIT: dict[str, Any] = {"mean": (0, 0, 0), "std": (1, 1, 1)}


@dataclass(frozen=True)
class ModelSpec:
    """How to create, load and run a model. The defaults fit a classifier with torchvision's DEFAULT weights."""

    constructor: Callable[..., nn.Module]  # its parameters are the model's options
    preprocessing: Preprocessing = Preprocessing()
    weights: str | None = None  # the default ones: a Hugging Face id or a path
    task: str = "classification"  # the module in zoo.tasks
    checkpoint_format: str = "a torchvision .pth"  # what to ask for where there are no default weights
    size_option: str | None = None  # the option that --size sets, if a classifier is made for one square size
    # The options that a state dict's shapes tell. By default, `num_classes` is the size of the last bias.
    infer_options: Callable[[Mapping[str, np.ndarray]], dict[str, Any]] | None = None
    # From a checkpoint that records its architecture, and the user's options: the loaded model, and what was found.
    # None leaves it to `constructor` and `infer_options`.
    restore: Callable[[Any, dict[str, Any]], tuple[nn.Module, dict[str, Any]] | None] | None = None
    # From the weights' source and the loaded model: their preprocessing, if they were trained with another.
    infer_preprocessing: Callable[[str, Any], Preprocessing | None] = lambda source, model: None
    # From the loaded model: what torchvision's model of the same name needs to match it, for --verify.
    torchvision_options: Callable[[Any], dict[str, Any]] = lambda model: {}
    transformers: Reader | None = None  # how it reads the configs of transformers, if it loads that library's files
    # From timm's model_args and the name of one of them: the options that it sets. By default it is refused.
    timm_options: Callable[[Config, str], dict[str, Any]] = lambda arguments, field: arguments.refuse(field, "lacks it")
    hand_written: bool = False  # whether upstream's classes are in no library, so that a file's own are to be expected
