"""Recognising the keys that together stand for one weight, and carrying a weight from one form to another."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..errors import CheckpointError
from . import formulas

_PARAMETRIZED = re.compile(r"(.*?)(?<![^.])parametrizations\.([^.]+)\.(.+)")
# The ends of each kind's keys, in the order of its formula's arguments.
_SUFFIXES = [
    ("weight_norm", ("_g", "_v")),
    ("spectral_norm", ("_orig", "_u", "_v")),
    ("prune", ("_orig", "_mask")),
]
_MEMBERS = [("weight_norm", ("original0", "original1")), ("spectral_norm", ("original", "0._u", "0._v"))]


class Form(NamedTuple):
    """How a weight is kept: under its own key, or in parts. A part may have parts, as a pruned `weight_v` has."""

    key: str
    kind: str = "plain"
    parts: tuple["Form", ...] = ()

    def leaves(self) -> list[str]:
        """The keys that hold its arrays."""
        return [key for part in self.parts for key in part.leaves()] or [self.key]


def plain(keys: Iterable[str]) -> dict[str, Form]:
    return {key: Form(key) for key in keys}


def gathered(keys: Iterable[str]) -> dict[str, Form]:
    """The form of each weight, under the key that a plain layer has for it."""
    forms = plain(keys)
    while groups := _groups(forms):
        for key, (kind, names) in groups.items():
            if all(name in forms for name in names):
                parts = tuple(forms.pop(name) for name in names)
                forms[key] = Form(key, kind, parts)
    return forms


def _groups(forms: Mapping[str, Form]) -> dict[str, tuple[str, list[str]]]:
    groups = {}
    members: dict[tuple[str, str], set[str]] = {}
    for key in forms:
        if found := _PARAMETRIZED.fullmatch(key):
            members.setdefault((found[1], found[2]), set()).add(found[3])
        for kind, ends in _SUFFIXES:
            base = key.removesuffix(ends[0])
            if base != key and base not in forms and all(base + end in forms for end in ends):
                groups[base] = kind, [base + end for end in ends]
        # Before torch 1.0, spectral_norm had no v, and kept its result.
        if key + "_orig" in forms and key + "_u" in forms and key + "_v" not in forms:
            groups[key] = "computed", [key, key + "_orig", key + "_u"]
    for (layer, name), present in members.items():
        for kind, ends in _MEMBERS:
            if present == set(ends) and layer + name not in forms:  # any other member belongs to a chain
                groups[layer + name] = kind, [f"{layer}parametrizations.{name}.{end}" for end in ends]
    return groups


class Converter:
    """Gives a model's keys their arrays from a checkpoint's. `flat` says that those have no shapes."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], stored: Mapping[str, np.ndarray], flat: bool) -> None:
        self._shapes, self._stored, self._flat = shapes, stored, flat

    def can_fill(self, ours: Form, theirs: Form) -> bool:
        if ours.kind == theirs.kind:
            return all(map(self.can_fill, ours.parts, theirs.parts))
        if ours.kind == "weight_norm" and not any(part.parts for part in ours.parts):
            return formulas.holds_norms(*(tuple(self._shapes[part.key]) for part in ours.parts))
        return not ours.parts

    def fill(self, ours: Form, theirs: Form) -> dict[str, np.ndarray]:
        """An array for each key of `ours`. The caller checks their shapes."""
        if not ours.parts:
            return {ours.key: self._weight(theirs, tuple(self._shapes[ours.key]))}
        if ours.kind == theirs.kind:
            return {key: array for pair in zip(ours.parts, theirs.parts) for key, array in self.fill(*pair).items()}
        g, v = (part.key for part in ours.parts)
        weight = self._weight(theirs, tuple(self._shapes[v]))
        if weight.shape != tuple(self._shapes[v]):
            return {v: weight}
        return dict(zip((g, v), formulas.lengths_and_directions(weight, tuple(self._shapes[g]))))

    def _weight(self, form: Form, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """What a form computes. A flat array is given `shape`, if that fits."""
        if not form.parts:
            array = self._stored[form.key]
            fits = self._flat and shape is not None and array.size == math.prod(shape)
            return array.reshape(shape) if fits else array
        main = int(form.kind == "weight_norm")
        weight = self._weight(form.parts[main], shape)
        if form.kind == "computed" or (self._flat and shape not in (None, weight.shape)):
            return weight
        others = [self._weight(part, shape if form.kind == "prune" else None) for part in form.parts]
        if form.kind == "prune" and others[1].shape == weight.shape:
            return formulas.pruned(weight, others[1])
        if form.kind == "weight_norm" and (g := self._lengths(others[0], weight.shape)) is not None:
            return formulas.weight_norm(g, weight)
        if form.kind == "spectral_norm":
            u, v = others[1].ravel(), others[2].ravel()
            if (axis := formulas.spectral_axis(weight, u, v)) is not None:
                return formulas.spectral_norm(weight, u, v, axis)
        raise CheckpointError(_unclear(form))

    def _lengths(self, g: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        """weight_norm's `g` in the shape that tells its `dim`."""
        if g.size == 1:
            return g.reshape(())
        if not self._flat:
            return g if formulas.holds_norms(g.shape, shape) else None
        return g.reshape([size if size == g.size else 1 for size in shape]) if shape.count(g.size) == 1 else None


def _unclear(form: Form) -> str:
    keys = form.leaves()
    if any(map(_PARAMETRIZED.fullmatch, keys)):
        remove = "parametrize.remove_parametrizations"
    else:
        remove = "prune.remove" if form.kind == "prune" else f"remove_{form.kind}"
    fault = "their shapes differ" if form.kind == "prune" else "they fit no single dim"
    return (
        f"can't compute {form.key} from {', '.join(keys)}: these are the keys of {form.kind}, but {fault}. "
        f"In torch, call eval() and then torch.nn.utils.{remove}(layer, {form.key.rpartition('.')[2]!r}), "
        "and save the model again"
    )
