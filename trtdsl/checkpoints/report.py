"""Lists of keys for error messages, which stay short however large the model is."""

from collections.abc import Hashable, Mapping

from ..core.wording import listed
from .hints import nearest

_SHOWN = 10


def some(names: list[str], shown: int = _SHOWN) -> str:
    return listed(list(map(repr, names)), shown)


def describe_causes(causes: Mapping[str, str]) -> list[str]:
    """A sentence for each cause, about the first key that has it."""
    first: dict[str, str] = {}
    for key, text in causes.items():
        first.setdefault(text, key)
    return [f"{key} {text}." for text, key in first.items()]


def describe_mismatch(
    source: str,
    missing: Mapping[str, Hashable],
    unexpected: Mapping[str, Hashable],
    misshaped: list[str],
    conflicts: list[str],
    causes: Mapping[str, str],
) -> str:
    """`missing` and `unexpected` hold each key's shape."""
    unexplained = {key: shape for key, shape in unexpected.items() if key not in causes}
    hints = nearest(list(missing)[:_SHOWN], missing, unexplained)
    sections = {
        "missing from the checkpoint": [f"{key} (nearest: {hints[key]})" if key in hints else key for key in missing],
        "unexpected in the checkpoint": list(unexpected),
        "of another shape": misshaped,
        "tied in the model, but different in the checkpoint": conflicts,
    }
    lines = [f"{source} doesn't fit the model"]
    for title, items in sections.items():
        if items:
            lines += [f"  {len(items)} {title}:", *(f"    {item}" for item in items[:_SHOWN])]
        if len(items) > _SHOWN:
            lines.append(f"    ... and {len(items) - _SHOWN} more")
    if causes:
        return "\n".join([*lines, *describe_causes(causes)])
    fix = ", or pass rename= to map or drop keys" if unexpected or conflicts else ""
    return "\n".join([*lines, f"Give the model the sizes and layers that it was trained with{fix}."])
