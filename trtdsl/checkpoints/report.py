"""Lists of keys for error messages, which stay short however large the model is."""

import difflib
import heapq

_SHOWN = 10


def some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more


def describe_mismatch(
    source: str, missing: list[str], unexpected: list[str], misshaped: list[str], conflicts: list[str]
) -> str:
    hinted = [key + _near(key, unexpected) for key in missing[:_SHOWN]] + missing[_SHOWN:]
    sections = {
        "missing from the checkpoint": hinted,
        "unexpected in the checkpoint": unexpected,
        "of another shape": misshaped,
        "tied in the model, but different in the checkpoint": conflicts,
    }
    lines = [f"{source} doesn't fit the model"]
    for title, items in sections.items():
        if items:
            lines += [f"  {len(items)} {title}:", *(f"    {item}" for item in items[:_SHOWN])]
        if len(items) > _SHOWN:
            lines.append(f"    ... and {len(items) - _SHOWN} more")
    fix = ", or pass rename= to map or drop keys" if missing or unexpected or conflicts else ""
    return "\n".join([*lines, f"Give the model the sizes and layers that it was trained with{fix}."])


def _near(key: str, names: list[str]) -> str:
    # difflib is too slow for thousands of names, so it sees only those that share the most parts.
    parts = set(key.split("."))
    shortlist = heapq.nsmallest(50, names, key=lambda name: len(parts.symmetric_difference(name.split("."))))
    near = difflib.get_close_matches(key, shortlist, n=1)
    return f" (nearest: {near[0]})" if near else ""
