"""Pairing a checkpoint's keys with a model's, through the prefixes that wrappers add to either."""

import re
from collections import Counter
from collections.abc import Collection

from ..errors import CheckpointError
from .report import some

# DataParallel and torch.compile can wrap any submodule, so their names occur anywhere in a key.
_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


def pair_keys(model: Collection[str], stored: Collection[str], required: Collection[str]) -> dict[str, str]:
    """The stored key for each model key that has one."""
    exact = {key: key for key in model if key in stored}
    if len(exact) in (len(model), len(stored)):
        return exact
    ours, theirs = _unwrapped(model), _unwrapped(stored)

    def pairs(add: str, drop: str) -> dict[str, str]:
        moved = {add + key.removeprefix(drop): original for key, original in theirs.items() if key.startswith(drop)}
        return {original: moved[key] for key, original in ours.items() if key in moved}

    direct = pairs("", "") | exact
    options = {}
    for add in _common_prefixes(ours):
        for drop in _common_prefixes(theirs):
            # With only `weight` and `bias` left over, a swap would load one layer into another.
            if not (add and drop) or any("." in key.removeprefix(drop) for key in theirs):
                options[add, drop] = pairs(add, drop)
    if not direct and not any(options.values()):
        # A wrapper may have keys of its own, such as a loss's. Its prefix must then hold the whole model.
        needed = [key for key, original in ours.items() if original in required] or list(ours)
        prefixes = [key.removesuffix(needed[0]) for key in theirs if key.endswith(f".{needed[0]}")]
        options = {("", drop): pairs("", drop) for drop in prefixes if all(drop + key in theirs for key in needed)}
    most = max(map(len, options.values()), default=0)
    if most <= len(direct):
        return direct
    best = {move: option for move, option in options.items() if len(option) == most}
    first = next(iter(best.values()))
    if any(option != first for option in best.values()):
        raise CheckpointError(
            f"the checkpoint fits the model in several ways, under the prefixes {some([drop for _, drop in best])}. "
            "Choose one with entry=, or map the keys with rename="
        )
    return first


def _unwrapped(keys: Collection[str]) -> dict[str, str]:
    """The keys by their spelling without wrappers. Those that would collide keep their own."""
    bare = {key: _WRAPPERS.sub("", key) for key in keys}
    counts = Counter(bare.values())
    return {short if counts[short] == 1 else key: key for key, short in bare.items()}


def _common_prefixes(keys: Collection[str]) -> list[str]:
    # What the first and last in sorted order share, all share.
    first, last = min(keys), max(keys)
    prefixes = (first[: index + 1] for index, letter in enumerate(first) if letter == ".")
    return ["", *filter(last.startswith, prefixes)]
