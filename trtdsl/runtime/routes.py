"""`Route`: the runs that serve a call. A batch with no exact profile is padded to one, or split among a few."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .layout import Layout

MOST_PIECES = 3
_PADDING = 1.05  # a padded piece has to be copied in and out


class Span(NamedTuple):
    """A piece's bytes in one of the caller's arrays."""

    start: int
    size: int


class Piece(NamedTuple):
    """One run. Where a span is shorter than its buffer, the rest is padding."""

    layout: Layout
    spans: list[Span]  # of the inputs, then of the outputs


@dataclass
class Route:
    sizes: Mapping[str, int]  # of the Dims
    output_shapes: list[tuple[int, ...]]
    pieces: list[Piece]
    undecided: Sequence[int] = ()  # exact batches that it may be split among, until its first run


def whole(layout: Layout) -> Piece:
    return Piece(layout, [Span(0, buffer.size) for buffer in (*layout.inputs, *layout.outputs)])


def part(layout: Layout, has_rows: Sequence[bool], size: int, start: int, rows: int) -> Piece:
    """Some rows of a batch, on the layout for a batch of `size`. `has_rows` says which inputs hold any."""
    buffers = zip([*layout.inputs, *layout.outputs], [*has_rows, *[True] * len(layout.outputs)])
    spans = [Span(b.size // size * start, b.size // size * rows) if cut else Span(0, b.size) for b, cut in buffers]
    return Piece(layout, spans)


def overhead(small: tuple[int, float], large: tuple[int, float]) -> float:
    """How many rows take as long as one more piece does, from the milliseconds of two batches.

    Pieces run side by side, which hides about half of the time that doesn't grow with the batch.
    """
    per_row = (large[1] - small[1]) / (large[0] - small[0])
    return max((small[1] - small[0] * per_row) / 2, 0.05) / per_row if per_row > 0 else math.inf


def cheapest(rows: int, sizes: Sequence[int], overhead: float) -> list[int]:
    """The exact batches that cover these rows soonest. They all differ, and only the last may be padded."""
    choices: list[tuple[float, list[int]]] = []
    full: list[int] = []
    while len(full) < MOST_PIECES:
        left, free = rows - sum(full), [size for size in sizes if size < min(full, default=math.inf)]
        if last := min((size for size in free if size >= left), default=0):
            cost = sum(full) + last * (1 if last == left else _PADDING) + (len(full) and len(full) * overhead)
            choices.append((cost, [*full, last]))
        if not (largest := max((size for size in free if size < left), default=0)):
            break
        full.append(largest)
    return min(choices)[1]
