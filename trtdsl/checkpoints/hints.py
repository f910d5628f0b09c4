"""Guessing which of a checkpoint's keys is a missing one in another spelling. No guess is better than a wrong one."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

_SYNONYMS = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}


class _Spelling(NamedTuple):
    shape: Hashable
    role: str
    numbers: list[str]
    words: list[str]


def _spelling(key: str, shape: Hashable) -> _Spelling:
    path, _, name = key.rpartition(".")
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", path)]
    return _Spelling(shape, _SYNONYMS.get(name, name), re.findall(r"\d+", path), words)


def _abbreviates(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    letters = iter(long)
    return short[0] == long[0] and all(letter in letters for letter in short)


def _alike(a: _Spelling, b: _Spelling) -> bool:
    """Whether they differ only by abbreviations, and by words or last numbers that one of them leaves out."""
    if (a.shape, a.role) != (b.shape, b.role) or any(x != y for x, y in zip(a.numbers, b.numbers)):
        return False
    fewer, more = sorted((a.words, b.words), key=len)
    if not fewer:
        return not more or bool(a.numbers and a.numbers == b.numbers)
    rest = iter(more)
    return all(any(_abbreviates(word, other) for other in rest) for word in fewer)


def nearest(keys: Iterable[str], missing: Mapping[str, Hashable], unexpected: Mapping[str, Hashable]) -> dict[str, str]:
    """For some missing keys, the unexpected key that is like it and like no other. The mappings hold shapes."""
    ours, theirs = ({key: _spelling(key, shape) for key, shape in side.items()} for side in (missing, unexpected))
    found = {}
    for key in keys:
        names = [name for name, spelling in theirs.items() if _alike(ours[key], spelling)]
        if len(names) == 1 and sum(_alike(spelling, theirs[names[0]]) for spelling in ours.values()) == 1:
            found[key] = names[0]
    return found
