"""Fitting a checkpoint to a model's keys and shapes."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..errors import CheckpointError, outside_level
from . import forms
from .causes import find_causes, spoil_weights
from .checkpoint import Checkpoint, new_names
from .extras import describe_extras, find_extras
from .prefixes import pair_keys
from .report import describe_causes, describe_mismatch


class Match(NamedTuple):
    """Arrays under the model's keys and in its shapes, the model's unfilled keys, and the checkpoint's unused ones."""

    arrays: dict[str, np.ndarray]
    missing: list[str]
    unexpected: list[str]


def match(
    expected: Mapping[str, tuple[int, ...]],
    checkpoint: Mapping[str, np.ndarray],
    *,
    rename: Callable[[str], str | None] | None = None,
    tied: Iterable[Collection[str]] = (),
    optional: Collection[str] = (),
    strict: bool = True,
) -> Match:
    """Find the array for each of a model's keys, or raise one error that lists all that doesn't fit.

    `rename` maps the checkpoint's keys first, and drops those for which it returns None. Each group in `tied`
    names one parameter, which need be stored only once. Keys in `optional` may be absent. Without `strict`,
    missing and unexpected keys are returned; wrong shapes still raise. A reparametrised weight is converted to
    the form that the model has it in, and what training tools added is passed over with a warning.
    """
    source, flat = "the checkpoint", False
    if isinstance(checkpoint, Checkpoint):
        source = checkpoint.source + (f" (entry {checkpoint.entry!r})" if checkpoint.entry else "")
        flat = checkpoint.flat
    stored = checkpoint
    if rename is not None:
        stored = {name: checkpoint[key] for key, name in new_names(checkpoint, rename).items()}
    groups, optional = [list(group) for group in tied], set(optional)
    extras, converter = find_extras(stored), forms.Converter(expected, stored, flat)
    # Extras would hide the prefix that the weights share. A model that has such keys itself needs them paired.
    own = {key.rpartition(".")[2] for key in expected}
    offered = [key for key in stored if key not in extras or key.rpartition(".")[2] in own]
    pairs = _pair_forms(expected, offered, set(expected).difference(optional, *groups), converter)

    arrays, misshaped = {}, []
    for key, array in (item for pair in pairs for item in converter.fill(*pair).items()):
        shape = tuple(expected[key])
        # Early torch releases had no 0-d tensors, and torch still accepts (1,) for them.
        if array.shape == shape or (array.shape == (math.prod(shape),) and (flat or not shape)):
            arrays[key] = array.reshape(shape)
        else:
            has = f"{array.size} values" if flat else array.shape
            misshaped.append(f"{key}: the model has {shape}, the checkpoint has {has}")

    filled, conflicts = {key for ours, _ in pairs for key in ours.leaves()}, []
    for group in groups:
        if filled.intersection(group):
            filled.update(group)
        if present := [key for key in group if key in arrays]:
            first = arrays[present[0]]
            conflicts += [f"{present[0]} and {key}" for key in present[1:] if not _equal(first, arrays[key])]
            arrays.update(dict.fromkeys(group, first))

    used = {key for _, theirs in pairs for key in theirs.leaves()}
    missing = [key for key in expected if key not in filled and key not in optional]
    unexpected = [key for key in stored if key not in used and key not in extras]
    causes = find_causes(unexpected, used, stored)
    if misshaped or conflicts or (strict and (missing or unexpected)):
        measure = math.prod if flat else tuple
        lacking = {key: measure(expected[key]) for key in missing if strict}
        spare = {key: measure(stored[key].shape) for key in unexpected if strict}
        raise CheckpointError(describe_mismatch(source, lacking, spare, misshaped, conflicts, causes if strict else {}))
    if passed := {key: kind for key, kind in extras.items() if key not in used}:
        warnings.warn(describe_extras(source, passed), stacklevel=outside_level())
    for sentence in describe_causes(spoil_weights(causes)):
        warnings.warn(f"not loaded from {source}: {sentence}", stacklevel=outside_level())
    return Match({key: arrays[key] for key in expected if key in arrays}, missing, unexpected)


def _pair_forms(
    model: Collection[str], stored: Collection[str], required: set[str], converter: forms.Converter
) -> list[tuple[forms.Form, forms.Form]]:
    """Pairs key with key, or weight with weight if that fits better. Names such as `w_g` and `w_v` may mean nothing."""

    def paired(ours: dict[str, forms.Form], theirs: dict[str, forms.Form]) -> list[tuple[forms.Form, forms.Form]]:
        needed = {key for key, form in ours.items() if required.issuperset(form.leaves())}
        pairs = ((ours[key], theirs[name]) for key, name in pair_keys(ours, theirs, needed).items())
        return [pair for pair in pairs if converter.can_fill(*pair)]

    def covered(pairs: list[tuple[forms.Form, forms.Form]]) -> int:
        return sum(len(form.leaves()) for pair in pairs for form in pair)

    by_key = paired(forms.plain(model), forms.plain(stored))
    if len(by_key) == len(model) == len(stored):
        return by_key
    return max(by_key, paired(forms.gathered(model), forms.gathered(stored)), key=covered)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.tobytes() == b.tobytes() if a.dtype == b.dtype else np.array_equal(a.astype(float), b.astype(float))
