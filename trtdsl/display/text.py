"""Users' names and our numbers as text that is safe to print, or to put in HTML and SVG."""

import html
from typing import Any


def visible(value: Any) -> str:
    """One line, with control characters spelt out: a terminal would obey them, and XML forbids most."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def escape(value: Any) -> str:
    return html.escape(visible(value))


def count(number: float) -> str:
    """Three digits and a prefix, as in "25.6 M"."""
    for prefix in ("", " k", " M", " G", " T"):
        if number < 999.5:
            return f"{number:.3g}{prefix}"
        number /= 1000
    return f"{number:.3g} P"
