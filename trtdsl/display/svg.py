"""Boxes as SVG: one column, in the order of running, with arrows that skip boxes in lanes beside it.

With one box to a row no arrow crosses a box, and an opened module is a plain frame round its rows.
"""

from collections.abc import Sequence

from .boxes import Box
from .text import escape, visible

HEIGHT, GAP, INSET, LANE, MARGIN = 26, 14, 10, 12, 8
LETTER = 7.3  # the width of a 12px monospace letter
LONGEST = 44
_INK, _SOFT, _LINE = "#1c2430", "#566070", "#7b8594"
_COLOURS = {
    "port": ("#e6f6ea", "#3f9b5b"),
    "module": ("#ece8fb", "#7a66cc"),
    "product": ("#e2eefc", "#4a86cf"),
    "custom": ("#fdeedd", "#d4862c"),
    "plain": ("#f5f6f8", "#a5adb9"),
}


def _short(text: str) -> str:
    text = visible(text)
    return text if len(text) <= LONGEST else "…" + text[1 - LONGEST :]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(_short(text))}</text>' if text else ""


def _rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" {style}/>'


class _Layout:
    def __init__(self, boxes: Sequence[Box], depth: int) -> None:
        self.rows: list[tuple[Box, int]] = []  # a box and its top
        self.frames: list[tuple[Box, int, int, int]] = []  # an opened box, its level, its top and its bottom
        self.height = self._place(boxes, depth, 0, MARGIN) - GAP + MARGIN

    def _place(self, boxes: Sequence[Box], depth: int, level: int, y: int) -> int:
        for box in boxes:
            if box.children and level + 1 < depth:
                bottom = self._place(box.children, depth, level + 1, y + 18) - GAP + 7
                self.frames.append((box, level, y - 3, bottom))
                y = bottom + GAP
            else:
                self.rows.append((box, y))
                y += HEIGHT + GAP
        return y

    def arrows(self) -> list[tuple[int, int]]:
        made_in = {name: row for row, (box, _) in enumerate(self.rows) for name in box.gives}
        pairs = {
            (made_in[name], row) for row, (box, _) in enumerate(self.rows) for name in box.takes if name in made_in
        }
        return sorted(pairs)


def _lanes(arrows: list[tuple[int, int]]) -> dict[int, int]:
    """A lane for each box whose result skips rows. Short spans get the inner lanes, so that few arrows cross."""
    spans: dict[int, tuple[int, int]] = {}
    for start, end in arrows:
        low, high = spans.get(start, (start, start))
        spans[start] = min(low, end), max(high, end)
    lanes: dict[int, int] = {}
    for start, (low, high) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        taken = {lane for other, lane in lanes.items() if spans[other][0] < high and low < spans[other][1]}
        lanes[start] = min(set(range(len(taken) + 1)) - taken)
    return lanes


def render(boxes: Sequence[Box], depth: int) -> str:
    """The drawing, with modules opened down to `depth`."""
    layout = _Layout(boxes, depth)
    rows, arrows = layout.rows, layout.arrows()
    lanes = _lanes([(start, end) for start, end in arrows if end != start + 1])
    levels = max((level + 1 for _, level, _, _ in layout.frames), default=0)
    labels = max(len(_short(box.name)) + len(_short(box.kind)) + len(_short(box.shape)) for box, _ in rows)
    titles = max((len(_short(f"{box.name}  {box.kind}")) for box, *_ in layout.frames), default=0)
    left, width = MARGIN + levels * INSET, max(labels + 7, 2 * titles + 2, 30) * LETTER
    right = left + width
    total = right + (max(lanes.values()) + 2) * LANE + left if lanes else right + left

    parts = [_rect(0, 0, total, layout.height, 'rx="6" fill="#fff"')]
    for box, level, top, bottom in reversed(layout.frames):
        x: float = MARGIN + level * INSET
        parts.append(
            _rect(x, top, total - 2 * x, bottom - top, 'rx="7" fill="#7a66cc" fill-opacity=".05" stroke="#c9c0ec"')
        )
        parts.append(_text(x + 7, top + 14, f"{box.name}  {box.kind}", 'fill="#5b48a8" font-size="11"'))
    lines, heads = [], []
    for start, end in arrows:
        y0, y1 = rows[start][1], rows[end][1]
        if end == start + 1:
            x = left + width / 2
            lines.append(f"M{x:.0f} {y0 + HEIGHT}V{y1 - 4}")
            heads.append(f"M{x:.0f} {y1}l-3.5 -6h7z")
        else:
            x, turn = right + (lanes[start] + 1.6) * LANE, 5 if end > start else -5
            lines.append(
                f"M{right:.0f} {y0 + 18}H{x - 5:.0f}q5 0 5 {turn}V{y1 + 8 - turn}q0 {turn} -5 {turn}H{right + 4:.0f}"
            )
            heads.append(f"M{right:.0f} {y1 + 8}l6 -3.5v7z")
    parts.append(f'<path d="{"".join(lines)}" fill="none" stroke="{_LINE}" stroke-width="1.2"/>')
    parts.append(f'<path d="{"".join(heads)}" fill="{_LINE}"/>')
    for box, y in rows:
        fill, stroke = _COLOURS[box.colour]
        indent = (len(_short(box.name)) + 1.5) * LETTER if box.name else 0
        parts += [
            f"<g><title>{escape(f'{box.name} {box.kind} {box.shape}'.strip())}</title>",
            _rect(left, y, width, HEIGHT, f'rx="{13 if box.colour == "port" else 5}" fill="{fill}" stroke="{stroke}"'),
            _text(left + 12, y + 17, box.name, 'font-weight="bold"'),
            _text(left + 12 + indent, y + 17, box.kind),
            _text(right - 12, y + 17, box.shape, f'text-anchor="end" fill="{_SOFT}"'),
            "</g>",
        ]
    size = f'width="{total:.0f}" height="{layout.height}" viewBox="0 0 {total:.0f} {layout.height}"'
    font = f'font-family="Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="12" fill="{_INK}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>'
