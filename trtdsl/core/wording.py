"""Phrases that several messages share."""

import difflib
from collections.abc import Iterable, Mapping, Sequence


def listed(words: Sequence[str], most: int = 6) -> str:
    """The first few, and how many more there are."""
    return ", ".join(words[:most]) + f" and {len(words) - most} more" * (len(words) > most)


def in_words(sizes: Mapping[str, int]) -> str:
    """As in "batch = 8, length = 128"."""
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def suggest(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), cutoff=0.5)
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
