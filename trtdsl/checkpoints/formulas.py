"""The weights that torch's reparametrisations compute in eval mode."""

import numpy as np


def _wide(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def norms(weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The lengths that weight_norm keeps in an array of this shape: over its axes of size 1, or all if it has none."""
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1) if shape else None
    squares = np.square(_wide(weight)).sum(axes, dtype=np.float64)
    return np.asarray(np.sqrt(squares), _wide(weight).dtype).reshape(shape)


def holds_norms(shape: tuple[int, ...], of: tuple[int, ...]) -> bool:
    """Whether weight_norm gives its lengths this shape, for some `dim`."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    return not shape or (len(shape) == len(of) and len(kept) < 2 and all(shape[axis] == of[axis] for axis in kept))


def weight_norm(g: np.ndarray, v: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # a direction of zeros gives NaN, as in torch
        return np.asarray(_wide(v) * (_wide(g) / norms(v, g.shape)))


def lengths_and_directions(weight: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A `g` of this shape and a `v` from which `weight_norm` gives the weight back, even where it is all zeros."""
    g = norms(weight, shape)
    return g, np.where(g == 0, np.float32(1), _wide(weight))


def pruned(original: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(_wide(original) * _wide(mask))


def as_matrix(weight: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(_wide(weight), axis, 0).reshape(weight.shape[axis], -1)


def spectral_norm(original: np.ndarray, u: np.ndarray, v: np.ndarray, axis: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _wide(original) / (_wide(u) @ as_matrix(original, axis) @ _wide(v))


def spectral_axis(original: np.ndarray, u: np.ndarray, v: np.ndarray) -> int | None:
    """The `dim` that spectral_norm was given, or None if the arrays don't show it."""
    axes = [axis for axis, size in enumerate(original.shape) if size == u.size and size * v.size == original.size]
    if len(axes) < 2:
        return axes[0] if axes else None
    # Power iteration leaves u along W v, or v along u W. That holds only for the W that has the right rows.
    u, v, found = u.astype(np.float64), v.astype(np.float64), []
    for axis in axes:
        matrix = as_matrix(original, axis)
        left, right = matrix @ v, u @ matrix
        length = min(np.linalg.norm(left) * np.linalg.norm(u), np.linalg.norm(right) * np.linalg.norm(v))
        found.append((1 - u @ left / length if length else 1, u @ left, axis))
    (miss, sigma, axis), *others = sorted(found)
    rivals = [other for other_miss, other, _ in others if miss > 0.1 or other_miss < 10 * max(miss, 1e-7)]
    return axis if np.allclose(rivals, sigma, rtol=1e-5, atol=0) else None
