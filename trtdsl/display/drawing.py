"""`draw`: a network's graph, collapsed by module, as SVG and as HTML that needs no script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..graph import Trace
from . import svg
from .boxes import Box, tree
from .picture import Picture
from .summary import check_depth
from .table import framed
from .text import escape, visible

MOST_ROWS = 40


def _shown(boxes: Sequence[Box], depth: int) -> Iterator[Box]:
    for box in boxes:
        yield from _shown(box.children, depth - 1) if box.children and depth > 1 else [box]


def _fitting_depth(boxes: Sequence[Box]) -> int:
    depth = 1
    while any(box.children for box in _shown(boxes, depth)) and len(list(_shown(boxes, depth + 1))) <= MOST_ROWS:
        depth += 1
    return depth


def _openers(boxes: Sequence[Box], depth: int) -> str:
    """For each module that is still collapsed, an element that opens to its own drawing."""
    parts = []
    for box in _shown(boxes, depth):
        if box.children:
            ends = Box("in", "", "port", [], box.takes), Box("out", "", "port", box.gives[-1:], [], box.shape)
            content = svg.render([ends[0], *box.children, ends[1]], 1) + _openers(box.children, 1)
            label = f"<b>{escape(box.name)}</b> {escape(box.kind)}"
            parts.append(f"<details><summary>{label}</summary><div>{content}</div></details>")
    return "".join(parts)


@dataclass(frozen=True, repr=False)
class Drawing(Picture):
    """A network's graph. In HTML, the modules that are still collapsed can be opened."""

    title: str
    depth: int
    rewrites: list[str]
    _boxes: list[Box]

    @property
    def svg(self) -> str:
        return svg.render(self._boxes, self.depth)

    def _repr_html_(self) -> str:
        openers = _openers(self._boxes, self.depth)
        side = f'<div><div class="soft">Open a module:</div>{openers}</div>' if openers else ""
        names = ", ".join(self.rewrites)
        note = f'<div class="soft">After the rewrites {names}; rewrites=False shows the model as written.</div>'
        return framed(
            note * bool(names), f'<div style="display:flex;flex-wrap:wrap;gap:16px"><div>{self.svg}</div>{side}</div>'
        )

    def __repr__(self) -> str:
        return f"<Drawing of {visible(self.title)} at depth {self.depth}; save it as .svg or .html>"


def draw(trace: Trace, depth: int | None = None) -> Drawing:
    """The graph, with `depth` levels of modules. By default, as many as fit in 40 rows."""
    check_depth(depth)
    boxes = tree(trace)
    return Drawing(trace.name, depth or _fitting_depth(boxes), trace.rewrites, boxes)
