"""What the keys and shapes of a state dict tell of a model's first layer and its last."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import nn

from ..spelling import Respelling

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_NO_LAYER = re.compile(r"lora|base_layer|parametrizations|quant")  # loading explains these keys, or folds them


def spelt(model: nn.Module, key: str) -> str | None:
    """A checkpoint's key as the model spells it, though still with any prefix. None if the model drops it."""
    name = model.respell(key) if isinstance(model, Respelling) else key
    return name and _WRAPPERS.sub("", name)


def prefix_of(keys: Iterable[str], own: Collection[str]) -> str:
    """What leads most of the model's own keys in a checkpoint."""
    cuts = ((key, found.end()) for key in keys for found in re.finditer(r"^|\.", key))
    votes = Counter(key[:cut] for key, cut in cuts if key[cut:] in own)
    return max(votes, key=lambda prefix: (votes[prefix], -len(prefix)), default="")


def by_own_keys(model: nn.Module, state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays = {name: array for key, array in state.items() if (name := spelt(model, key))}
    prefix = prefix_of(arrays, model.state_dict())
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def place(model: nn.Module, path: str, layer: nn.Module) -> None:
    parent, _, name = path.rpartition(".")
    model.get_submodule(parent).add_module(name, layer)


def stem(model: nn.Module) -> tuple[str, Any]:
    """The path of the convolution that takes the image, and the layer."""
    return next(((path, layer) for path, layer in model.named_modules() if isinstance(layer, nn.Conv2d)), ("", None))


def channels(model: nn.Module, arrays: Mapping[str, np.ndarray]) -> int:
    path, layer = stem(model)
    if (weight := arrays.get(f"{path}.weight")) is None:
        return layer.in_channels
    if weight.ndim == 4:
        return weight.shape[1]
    count, rest = divmod(weight.size * layer.in_channels, int(layer.weight.numel()))  # a .wts file has no shapes
    return count if count and not rest else layer.in_channels


class Head:
    """A classifier's last layer, and what the arrays have in its place, which fine-tuning often changes."""

    def __init__(self, model: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
        ours = _layers(model.state_dict())
        self.arrays, self.path = arrays, ours[-1] if ours else ""
        self.holder = self.path.partition(".")[0]  # `fc`, or `classifier` for `classifier.6`
        self.ours, self.theirs = (
            [path for path in paths if _within(path, self.holder)] for paths in (ours, _layers(arrays))
        )
        self.theirs.sort(key=lambda path: [int(part) for part in path.split(".") if part.isdecimal()])
        self.is_linear = isinstance(model.get_submodule(self.path), nn.Linear)

    def classes(self) -> int | None:
        last = self.theirs[-1] if self.theirs else self.path
        bias = self.arrays.get(f"{last}.bias", self.arrays.get(f"{last}.bias_orig"))  # the latter, if it was pruned
        weight = self.arrays.get(f"{last}.weight")
        return bias.size if bias is not None else len(weight) if weight is not None and weight.ndim > 1 else None

    def fit(self, model: nn.Module, name: str, source: str) -> str | None:
        """Gives the model the arrays' head, if that is one linear layer elsewhere or with no bias; returns its path."""
        if not self.is_linear or not self.theirs or (classes := self.classes()) is None:
            return None
        last = self.theirs[-1]
        weight, has_bias = (
            self.arrays.get(f"{last}.weight"),
            not self.arrays.keys().isdisjoint([f"{last}.bias", f"{last}.bias_orig"]),
        )
        if weight is None or (self.theirs == self.ours and has_bias):
            return None
        if self.theirs[:-1] == self.ours[:-1] and _within(last, self.path):
            root = self.path
        elif len(self.theirs) == 1 and last not in self.ours:
            root = self.holder
        else:
            raise self._unknown(name, source)
        steps = last.removeprefix(root).split(".")[1:]
        if not all(map(str.isdecimal, steps)):
            raise self._unknown(name, source)
        layer: nn.Module = nn.Linear(weight.size // classes, classes, bias=has_bias)
        for index in map(int, reversed(steps)):
            layer = nn.Sequential(*(nn.Dropout() if before else nn.Flatten() for before in range(index)), layer)
        place(model, root, layer)
        return last

    def _unknown(self, name: str, source: str) -> td.CheckpointError:
        return td.CheckpointError(
            f"{source} has a head of its own ({', '.join(self.theirs)}), and a state dict doesn't say what runs "
            "between and around those layers. Save the whole model with torch.save(model, path) and load that, or "
            f"write the head: model = zoo.create({name!r}); model.{self.holder} = nn.Sequential(...); model.load(path)"
        )


def _within(path: str, holder: str) -> bool:
    return f"{path}.".startswith(f"{holder}.")


def _layers(keys: Iterable[str]) -> list[str]:
    plain = (key for key in keys if key.endswith((".weight", ".bias")) and not _NO_LAYER.search(key))
    return list(dict.fromkeys(key.rpartition(".")[0] for key in plain))
