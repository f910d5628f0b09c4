"""From a name to a model, and from a checkpoint to the options that fit it."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn

from . import registry
from .models.spelling import Respelling, stored


def create(name: str, **options: Any) -> nn.Module:
    """An unloaded model. The options, such as `num_classes`, are its constructor's."""
    constructor = registry.find(name).constructor
    known = inspect.signature(constructor).parameters
    if unknown := set(options) - set(known):
        raise td.ArgumentError(f"{name} has no option {min(unknown)!r}; it takes {', '.join(known)}")
    return constructor(**options)


def load(name: str, weights: Any = None, *, entry: str | None = None, **options: Any) -> nn.Module:
    """A loaded model, whose class count and the like come from the checkpoint. Some models have default weights."""
    return restore(name, read(name, weights, entry), **options)[0]


def restore(name: str, checkpoint: Any, **options: Any) -> tuple[nn.Module, dict[str, Any]]:
    """The model that a checkpoint holds, and the options that the checkpoint set."""
    spec = registry.find(name)
    if spec.restore and (restored := spec.restore(checkpoint, options)):
        return restored
    found = options_in(name, checkpoint)
    return create(name, **found | options).load(checkpoint), found


def read(name: str, weights: Any, entry: str | None) -> Mapping[str, np.ndarray]:
    spec = registry.find(name)
    source = spec.weights if weights is None else weights
    if source is None:
        raise td.CheckpointError(
            f"{name} has no default weights; pass {spec.checkpoint_format} or .safetensors file as --weights "
            "(weights= in Python), or use --random-weights to try the build"
        )
    return td.read_checkpoint(source, entry=entry)


def options_in(name: str, state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The options that a checkpoint's shapes tell. If it is another model's, loading it says what is wrong."""
    spec = registry.find(name)
    if spec.infer_options:
        return spec.infer_options(state)
    if "num_classes" not in inspect.signature(spec.constructor).parameters:
        return {}
    model = create(name)
    if isinstance(model, Respelling):
        state = model.respelt(state)
    biases = [key for key in model.state_dict() if key.endswith(".bias")]
    bias = stored(state, biases[-1]) if biases else None
    return {} if bias is None else {"num_classes": bias.size}
