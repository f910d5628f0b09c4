"""Fitting a checkpoint to a model's keys and shapes."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..errors import ArgumentError, CheckpointError
from .checkpoint import Checkpoint
from .prefixes import pair_keys
from .report import describe_mismatch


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
    missing and unexpected keys are returned; wrong shapes still raise.
    """
    source, flat = "the checkpoint", False
    if isinstance(checkpoint, Checkpoint):
        source = checkpoint.source + (f" (entry {checkpoint.entry!r})" if checkpoint.entry else "")
        flat = checkpoint.flat
    stored = checkpoint if rename is None else _renamed(checkpoint, rename)
    groups, optional = [list(group) for group in tied], set(optional)
    pairs = pair_keys(expected, stored, required=set(expected).difference(optional, *groups))

    arrays, misshaped = {}, []
    for key, name in pairs.items():
        array, shape = stored[name], tuple(expected[key])
        # Early torch releases had no 0-d tensors, and torch still accepts (1,) for them.
        if array.shape == shape or (array.shape == (math.prod(shape),) and (flat or not shape)):
            arrays[key] = array.reshape(shape)
        else:
            has = f"{array.size} values" if flat else array.shape
            misshaped.append(f"{key}: the model has {shape}, the checkpoint has {has}")

    filled, conflicts = set(pairs), []
    for group in groups:
        if filled.intersection(group):
            filled.update(group)
        if present := [key for key in group if key in arrays]:
            first = arrays[present[0]]
            conflicts += [f"{present[0]} and {key}" for key in present[1:] if not _equal(first, arrays[key])]
            arrays.update(dict.fromkeys(group, first))

    used = set(pairs.values())
    missing = [key for key in expected if key not in filled and key not in optional]
    unexpected = [key for key in stored if key not in used]
    if misshaped or conflicts or (strict and (missing or unexpected)):
        unpaired = (missing, unexpected) if strict else ([], [])
        raise CheckpointError(describe_mismatch(source, *unpaired, misshaped, conflicts))
    return Match({key: arrays[key] for key in expected if key in arrays}, missing, unexpected)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.tobytes() == b.tobytes() if a.dtype == b.dtype else np.array_equal(a.astype(float), b.astype(float))


def _renamed(checkpoint: Mapping[str, np.ndarray], rename: Callable[[str], str | None]) -> dict[str, np.ndarray]:
    if not callable(rename):
        raise ArgumentError("rename must be a function of a key; for a dict, pass lambda key: names.get(key, key)")
    origins: dict[str, str] = {}
    for key in checkpoint:
        name = rename(key)
        if name is None:
            continue
        if not isinstance(name, str):
            raise ArgumentError(f"rename returned {name!r} for {key!r}; return a name, or None to drop the key")
        if name in origins:
            raise CheckpointError(f"rename turns both {origins[name]!r} and {key!r} into {name!r}; drop one with None")
        origins[name] = key
    return {name: checkpoint[key] for name, key in origins.items()}
