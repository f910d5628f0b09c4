"""From DBNet's map of chances to a rectangle around each word. It works on runs of pixels, not on single ones."""

import numpy as np

LEAST_CHANCE = 0.3  # of a pixel in a word's core
UNCLIP = 1.5  # a core grows on each side by this many times its area over its perimeter


def word_boxes(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Oriented boxes (n, 5), whose width runs along the text, and the mean chance in each one's core."""
    mask = _filled(_opened(chances >= LEAST_CHANCE))
    rows, starts, ends, regions = _runs(mask, diagonal=True)
    pixels = np.repeat(regions, ends - starts)
    scores = np.bincount(pixels, chances[mask]) / np.bincount(pixels)
    order = regions.argsort(kind="stable")
    tips = np.stack([starts + 1j * rows, ends - 1 + 1j * rows], 1)[order]  # points are x + iy
    hulls = [_hull(part.ravel().tolist()) for part in np.split(tips, np.bincount(regions).cumsum())[:-1]]
    kept = [n for n, hull in enumerate(hulls) if min(np.ptp(hull.real), np.ptp(hull.imag)) >= 2]
    boxes = np.reshape([_tightest(hulls[n]) for n in kept], (-1, 5))
    width, height = boxes[:, 2:4].T
    boxes[:, 2:4] += (UNCLIP * (width + 1) * (height + 1) / (width + height + 1))[:, None]
    boxes[:, :2] += 0.5  # from a pixel's index to its centre
    return _along_the_text(boxes), scores[kept]


def _opened(mask: np.ndarray) -> np.ndarray:
    """Without whatever is thinner than 3 pixels."""
    for combine in np.logical_and, np.logical_or:
        mask = np.pad(mask, 1, "edge")
        mask = combine(combine(mask[:-2], mask[1:-1]), mask[2:])
        mask = combine(combine(mask[:, :-2], mask[:, 1:-1]), mask[:, 2:])
    return mask


def _filled(mask: np.ndarray) -> np.ndarray:
    """Without holes: the gaps that don't reach a frame around the map."""
    gaps = np.pad(~mask, 1, constant_values=True)
    _, starts, ends, regions = _runs(gaps, diagonal=False)
    gaps[gaps.copy()] = np.repeat(regions == 0, ends - starts)
    return ~gaps[1:-1, 1:-1]


def _runs(mask: np.ndarray, diagonal: bool) -> tuple[np.ndarray, ...]:
    """For each run of set pixels: its row, its start, its end, and the number of its connected region."""
    pitch = mask.shape[1] + 2
    starts, ends = np.flatnonzero(np.diff(np.pad(mask, ((0, 0), (1, 1))).ravel())).reshape(-1, 2).T
    # The runs that one touches in the row above are consecutive.
    first = np.searchsorted(ends, starts - pitch - diagonal, "right")
    counts = np.searchsorted(starts, ends - pitch + diagonal) - first
    roots = np.arange(len(starts))
    lower = np.repeat(roots, counts)
    upper = np.arange(len(lower)) + np.repeat(first + counts - counts.cumsum(), counts)
    while ((a := roots[lower]) != (b := roots[upper])).any():
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while (roots != (jumped := roots[roots])).any():
            roots = jumped
    return starts // pitch, starts % pitch, ends % pitch, np.unique(roots, return_inverse=True)[1]


def _hull(points: list[complex]) -> np.ndarray:
    """The convex hull of points that are sorted by y, then x."""
    hull = []
    for side in points, points[::-1]:
        chain: list[complex] = []
        for point in side:
            while len(chain) > 1 and ((chain[-1] - chain[-2]).conjugate() * (point - chain[-1])).imag <= 0:
                chain.pop()
            chain.append(point)
        hull += chain[:-1]
    return np.array(hull)


def _tightest(hull: np.ndarray) -> tuple[float, ...]:
    """The rectangle of least area, which lies along one of the hull's edges. Its width is its longer side."""
    edges = hull - np.roll(hull, 1)
    edges /= abs(edges)
    turned = (hull / edges[:, None]).view(float).reshape(len(hull), -1, 2)
    low, high = turned.min(1), turned.max(1)
    best = (high - low).prod(1).argmin()
    (width, height), centre = high[best] - low[best], complex(*low[best] + high[best]) / 2 * edges[best]
    angle = np.angle(edges[best]) + np.pi / 2 * (height > width)
    return centre.real, centre.imag, max(width, height), min(width, height), angle


def _along_the_text(boxes: np.ndarray) -> np.ndarray:
    """A short word, such as "I", may be higher than wide. So it takes its direction from the page's long ones."""
    width, height, angle = boxes[:, 2:].T
    page = np.angle(((width - 3 * height).clip(0) * np.exp(2j * angle)).sum() + 1e-9) / 2
    across = (np.cos(2 * (angle - page)) < 0) & (width < 5 * height)
    boxes[across, 2:4] = boxes[across, 3:1:-1]
    boxes[:, 4] = (angle + np.pi / 2 * across - page + np.pi / 2) % np.pi - np.pi / 2 + page
    return boxes
