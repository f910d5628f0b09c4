"""A table that shows itself in a terminal and in a notebook."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from .text import escape, visible

# Colours are inherited or translucent, to suit light and dark themes. Jupyter insists on right-aligned cells.
STYLE = (
    "<style>.trtdsl{font:13px/1.5 system-ui,sans-serif}"
    ".trtdsl table{border-collapse:collapse;margin:6px 0;font-size:13px;table-layout:auto}"
    ".trtdsl table td,.trtdsl table th{padding:2px 12px;text-align:left!important;white-space:pre}"
    ".trtdsl table th{border-bottom:1px solid #8888}"
    ".trtdsl table .n{text-align:right!important;font-variant-numeric:tabular-nums}"
    ".trtdsl table .marked td{background:#e5484d30;font-weight:600}"
    ".trtdsl summary{cursor:pointer}.trtdsl details>div{margin-left:18px}"
    ".trtdsl .scroll{max-height:460px;overflow:auto;width:fit-content;max-width:100%}"
    ".trtdsl .soft{opacity:.7}</style>"
)


def framed(*parts: str) -> str:
    """Pieces of HTML as one output."""
    return f'<div class="trtdsl">{STYLE}{"".join(parts)}</div>'


def paragraphs(lines: Sequence[str]) -> str:
    """Lines of text as HTML, the first in bold."""
    first, *rest = map(escape, lines)
    return "".join(f"<div>{line}</div>" for line in (f"<b>{first}</b>", *rest))


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    numeric: Collection[str] = ()  # the columns that are aligned to the right
    marked: Collection[int] = ()  # the rows that stand out in HTML

    def __str__(self) -> str:
        rows = [list(map(visible, row)) for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        rows.insert(1, ["-" * width for width in widths])
        aligns = [str.rjust if name in self.numeric else str.ljust for name in self.columns]
        return "\n".join("  ".join(f(cell, n) for f, cell, n in zip(aligns, row, widths)).rstrip() for row in rows)

    def html(self) -> str:
        classes = [' class="n"' if name in self.numeric else "" for name in self.columns]

        def cells(tag: str, row: Sequence[Any]) -> str:
            return "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(classes, row))

        body = "".join(
            ('<tr class="marked">' if index in self.marked else "<tr>") + cells("td", row) + "</tr>"
            for index, row in enumerate(self.rows)
        )
        head = f"<thead><tr>{cells('th', self.columns)}</tr></thead>"
        return f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'
