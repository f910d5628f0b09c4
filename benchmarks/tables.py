"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

Table = list[Sequence[Any]]  # the header, then the rows


def row(*cells: Any) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def show(tables: Iterable[Table]) -> None:
    for first, *rest in tables:
        header(*first)
        for cells in rest:
            row(*cells)
        print()


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"
