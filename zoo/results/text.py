"""A result in words."""

from collections.abc import Iterable, Iterator

import numpy as np

from .result import Result


def compared(results: Iterable[Result], most: float = np.inf) -> Iterator[str]:
    """Embeddings with a number each, and then a table of how alike they are, unless there are more than `most`."""
    vectors = []
    for number, result in enumerate(results, 1):
        if number <= most + 1:
            vector = np.asarray(result.embedding)
            vectors.append(vector / np.linalg.norm(vector))
        yield f"{number}: {result}"
    if 1 < len(vectors) <= most:
        yield "Cosine similarity"
        for number, row in enumerate(np.inner(vectors, vectors), 1):
            yield f"{number:3}: {' '.join(f'{value:6.3f}' for value in row)}"


def lines(result: Result) -> list[str]:
    """What follows the input's name."""
    if result.embedding is not None:
        return [f"[{', '.join(f'{value:.4f}' for value in result.embedding[:5])}, ...] of {len(result.embedding)}"]
    if result.text is not None:
        return [f"{result.scores[0]:6.1%}  {result.text!r}"]
    if result.upscaled is not None:
        return ["{} × {} to {} × {}".format(*result.size, *result.upscaled.shape[1::-1])]
    if result.class_map is not None:
        shares = np.bincount(result.class_map.ravel()) / result.class_map.size
        return [f"{share:6.1%}  {name}" for name, share in zip(result.names, shares) if share]
    if result.boxes is None:
        form = "7.2%" if len(result) == 2 else "6.1%"  # a yes or no is often all but certain
        return [f"{score:{form}}  {result.names[label]}" for label, score in zip(result.classes[:5], result.scores)]
    return [
        f"{score:6.1%}  {name} at {_place(result, row)}"
        for row, (name, score) in enumerate(zip(result.labels, result.scores))
    ]


def _place(result: Result, row: int) -> str:
    if result.oriented_boxes is not None:
        x, y, width, height, angle = result.oriented_boxes[row]
        return f"({x:.0f}, {y:.0f}), {width:.0f} × {height:.0f}, turned by {np.degrees(angle):.0f}°"
    left, top, right, bottom = np.asarray(result.boxes)[row]
    text = f"({left:.0f}, {top:.0f}, {right:.0f}, {bottom:.0f})"
    if result.mask_crops is not None:
        text += f", covering {np.count_nonzero(result.mask_crops[row].pixels)} pixels"
    return text + ", which is inverted and isn't drawn" * bool(left > right or top > bottom)
