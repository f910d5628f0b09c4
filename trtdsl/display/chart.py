"""A plot of errors by module, on a log scale, as SVG."""

import math
from collections.abc import Collection, Sequence

from .text import escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 270, 62, 16, 26, 96
FLOOR = 1e-9  # where an exact match is drawn
_BLUE, _RED = "#3b78c4", "#d6363c"


def error_chart(
    title: str, names: Sequence[str], errors: Sequence[float], marked: Collection[int], limit: float | None = None
) -> str:
    """A dot for each module, red if `marked`, and a dashed line at `limit`. An infinite error lies on the top edge."""
    finite = [max(error, FLOOR) for error in (*errors, *([limit] if limit else [])) if math.isfinite(error)] or [1.0]
    low, high = math.floor(math.log10(min(finite))), math.floor(math.log10(max(finite))) + 1
    bottom, right = HEIGHT - BOTTOM, WIDTH - RIGHT

    def y(error: float) -> float:
        level = math.log10(max(error, FLOOR)) if math.isfinite(error) else high
        return round(bottom - (level - low) / (high - low) * (bottom - TOP), 1)

    xs = [round(LEFT + (index + 0.5) / len(names) * (right - LEFT), 1) for index in range(len(names))]
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" rx="6" fill="#fff"/>']
    parts.append(f'<text x="{LEFT}" y="16" font-size="12" font-weight="bold">{escape(title)}</text>')
    for power in range(high, low - 1, -math.ceil((high - low) / 6)):
        parts.append(f'<path d="M{LEFT} {y(10.0**power)}H{right}" stroke="#e3e6ea"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(10.0**power) + 4}" text-anchor="end">{10.0**power:g}</text>')
    if limit:
        parts.append(f'<path d="M{LEFT} {y(limit)}H{right}" stroke="{_RED}" stroke-dasharray="5 4"/>')
        parts.append(f'<text x="{LEFT + 4}" y="{y(limit) - 4}" fill="{_RED}">tolerance</text>')
    line = " ".join(f"{x},{y(error)}" for x, error in zip(xs, errors))
    parts.append(f'<polyline points="{line}" fill="none" stroke="#b5c4d6"/>')
    for index, (x, name, error) in enumerate(zip(xs, names, errors)):
        dot = f'cx="{x}" cy="{y(error)}" r="3" fill="{_RED if index in marked else _BLUE}"'
        parts.append(f"<circle {dot}><title>{escape(name)}: {error:.2g}</title></circle>")
    every, first = math.ceil(len(names) / 30) or 1, min(marked, default=0)
    for index in range(first % every, len(names), every):
        name = names[index] if len(names[index]) <= 17 else "…" + names[index][-16:]
        place = f'transform="translate({xs[index] + 3} {bottom + 10}) rotate(-50)" text-anchor="end"'
        parts.append(f'<text {place} fill="{_RED if index in marked else "#566070"}">{escape(name)}</text>')
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    font = 'font-family="system-ui,sans-serif" font-size="10" fill="#1c2430"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>'
