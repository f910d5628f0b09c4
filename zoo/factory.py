"""From a name to a model, and from a checkpoint to the options that fit it."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn

from . import registry
from .models.records import finding, shapes, usage, whole
from .models.records.config import Config
from .models.spec import ModelSpec, Preprocessing


def create(name: str, **options: Any) -> nn.Module:
    """An unloaded model. The options, such as `num_classes`, are its constructor's."""
    constructor = registry.find(name).constructor
    known = inspect.signature(constructor).parameters
    if unknown := set(options) - set(known):
        raise td.ArgumentError(f"{name} has no option {min(unknown)!r}; it takes {', '.join(known)}")
    return constructor(**options)


def load(
    name: str,
    weights: Any = None,
    *,
    entry: str | None = None,
    rename: Callable[[str], str | None] | None = None,
    **options: Any,
) -> nn.Module:
    """A loaded model, with the architecture that the checkpoint records. Some models have default weights.

    `entry` and `rename` are those of `Module.load`. The model has `names` and `preprocessing` if they are recorded.
    """
    return restore(name, read(name, weights, entry, rename), **options)[0]


def read(name: str, weights: Any, entry: str | None, rename: Callable[[str], str | None] | None = None) -> Any:
    spec = registry.find(name)
    source = spec.weights if weights is None else weights
    if source is None:
        raise td.CheckpointError(
            f"{name} has no default weights; pass {spec.checkpoint_format} or .safetensors file as --weights "
            "(weights= in Python), or use --random-weights to try the build"
        )
    checkpoint = td.read_checkpoint(source, entry=entry)
    return checkpoint if rename is None else checkpoint.renamed(rename)


def restore(name: str, checkpoint: Any, **options: Any) -> tuple[nn.Module, dict[str, Any]]:
    """The model that a checkpoint holds, and what was found in it.

    That is the options which it set, `head` if its last layer is another, and `replaced`, the layers of a whole model
    that differ from the zoo's.
    """
    checkpoint = td.read_checkpoint(checkpoint)
    try:
        return _restore(name, checkpoint, options)
    except td.CheckpointError as error:
        family = next(specs for specs in registry.BY_FAMILY.values() if name in specs)
        if fitting := next((other for other in family if other != name and _fits(other, checkpoint)), None):
            raise td.CheckpointError(f"{error}\nThese weights fit {fitting}; did you mean that model?") from None
        raise


def _fits(name: str, checkpoint: Any) -> bool:
    with warnings.catch_warnings(), contextlib.suppress(td.Error):
        warnings.simplefilter("ignore")
        return not name.startswith("yolo") and bool(_restore(name, checkpoint, {}))  # a YOLO's file names its model
    return False


def _restore(name: str, checkpoint: Any, options: dict[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    spec = registry.find(name)
    if spec.restore:
        if restored := spec.restore(checkpoint, options):
            return restored
        found = {option: options.get(option, value) for option, value in options_in(name, checkpoint).items()}
        return create(name, **found | options).load(checkpoint), found

    config = finding.find(name, spec, checkpoint)
    recorded, found = finding.options(name, spec, config) if config else {}, options_in(name, checkpoint)
    if checkpoint.module:
        recorded = found | recorded | whole.options(checkpoint.module)
    for option in recorded.keys() & options.keys():
        if recorded[option] != options[option]:
            raise td.CheckpointError(
                f"{checkpoint.source} records {option}={recorded[option]!r}, but {options[option]!r} was asked for"
            )
    found |= recorded
    model = create(name, **found | options)
    if checkpoint.module:
        replaced, unknown = whole.conform(model, checkpoint, name)
        if replaced:
            found["replaced"] = ", ".join(replaced[:3]) + f" and {len(replaced) - 3} more" * (len(replaced) > 3)
        if unknown and not spec.hand_written:
            warnings.warn(
                f"{checkpoint.source} has classes whose code isn't read ({', '.join(unknown)}). Their layers are "
                f"followed, but are taken to run as those of the zoo's {name} do",
                stacklevel=3,
            )
    elif _classifies(spec) and "num_classes" in found and options.get("num_classes") in (None, found["num_classes"]):
        head = shapes.Head(model, shapes.by_own_keys(model, checkpoint))
        if path := head.fit(model, name, checkpoint.source):
            found["head"] = path
    _describe(model.load(checkpoint), spec, config, found | options, checkpoint.source)
    return model, found


def options_in(name: str, state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The options that a checkpoint's shapes tell. If it is another model's, loading it says what is wrong."""
    spec = registry.find(name)
    found = spec.infer_options(state) if spec.infer_options else {}
    if spec.restore:
        return found
    model, known = create(name), inspect.signature(spec.constructor).parameters
    arrays = shapes.by_own_keys(model, state)
    if "num_classes" in known and (_classifies(spec) or not spec.infer_options):
        classes = shapes.Head(model, arrays).classes()
        found = ({"num_classes": classes} if classes else {}) | found
    if "in_channels" in known and (channels := shapes.channels(model, arrays)) != known["in_channels"].default:
        found["in_channels"] = channels
    return found


def _classifies(spec: ModelSpec) -> bool:
    return spec.task in ("classification", "digits")


def _describe(model: Any, spec: ModelSpec, config: Config | None, options: dict[str, Any], source: str) -> None:
    """Gives a loaded model its `names` and its `preprocessing`, where the checkpoint tells them."""
    usual = spec.infer_preprocessing(source, model) or spec.preprocessing
    found = usage.preprocessing(config, spec, usual) if config else None
    if options.get("transform_input"):  # the model itself converts from ImageNet's normalisation
        found = dataclasses.replace(found or usual, mean=Preprocessing.mean, std=Preprocessing.std)
    if (channels := options.get("in_channels", len(usual.mean))) != len((found or usual).mean):
        found = usage.for_channels(found or usual, channels)
    if found:
        model.preprocessing = found
    if config and (names := usage.names(config, options.get("num_classes"))):
        model.names = names
