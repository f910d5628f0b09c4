"""How much two boxes overlap. Each is a sequence of its coordinates: torch's tensors or ours, which broadcast."""

from collections.abc import Callable
from typing import Any

_TINY = 1e-7


def upright(a: Any, b: Any) -> Any:
    """The IoU of boxes that are given as x1, y1, x2, y2."""
    (ax, ay, az, aw), (bx, by, bz, bw) = a, b
    both = (az.minimum(bz) - ax.maximum(bx)).clamp(min=0) * (aw.minimum(bw) - ay.maximum(by)).clamp(min=0)
    return _ratio(both, (az - ax) * (aw - ay) + (bz - bx) * (bw - by) - both)


def rotated(a: Any, b: Any) -> Any:
    """The IoU of rectangles that are given as centre, size and angle.

    Seen from `a`, their intersection is the outline of `b` with every point clamped into `a`. So its area is a sum over
    the four edges, with no special case for edges that coincide.
    """
    (ax, ay, aw, ah, angle), (bx, by, bw, bh, other) = a, b
    x = (bx - ax) * angle.cos() + (by - ay) * angle.sin()
    y = (by - ay) * angle.cos() - (bx - ax) * angle.sin()
    cos, sin = (other - angle).cos() / 2, (other - angle).sin() / 2
    signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
    corners = [(x + i * bw * cos - j * bh * sin, y + i * bw * sin + j * bh * cos) for i, j in signs]
    first, *rest = (_under(p, q, aw / 2, ah / 2) for p, q in zip(corners, corners[1:] + corners[:1]))
    both = sum(rest, first).abs()
    return _ratio(both, aw * ah + bw * bh - both)


def _under(start: Any, end: Any, width: Any, height: Any) -> Any:
    """The signed area under an edge that is clamped to ±width and ±height."""
    (x0, y0), (x1, y1) = start, end
    left, right = (x.maximum(-width).minimum(width) for x in (x0, x1))
    y0, y1 = (y0 + (y1 - y0) * _ratio(x - x0, x1 - x0).clamp(0, 1) for x in (left, right))
    low, high = (y.maximum(-height).minimum(height) for y in (y0, y1))
    enters, leaves = (_ratio(y - y0, y1 - y0).clamp(0, 1) for y in (low, high))
    return (right - left) * (high + (low - high) * (enters + leaves) / 2)


def probiou(a: Any, b: Any) -> Any:
    """One minus the Hellinger distance of the Gaussians that have the same moments as two rotated rectangles."""
    (axx, ayy, axy, spread), (bxx, byy, bxy, other) = _moments(a), _moments(b)
    xx, yy, xy, x, y = axx + bxx, ayy + byy, axy + bxy, a[0] - b[0], a[1] - b[1]
    determinant = (xx * yy - xy * xy).clamp(min=_TINY)
    apart = (xx * y * y + yy * x * x - 2 * xy * x * y) / (4 * determinant)
    alike = (4 * spread * other / determinant).sqrt() * (-apart).exp()
    return 1 - (1 - alike).clamp(0, 1).sqrt()


def _moments(box: Any) -> tuple[Any, Any, Any, Any]:
    """The covariance's three elements, and the root of its determinant."""
    _, _, width, height, angle = box
    along, across, cos, sin = width * width / 12, height * height / 12, angle.cos(), angle.sin()
    xx, yy = along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos
    return xx, yy, (along - across) * cos * sin, (width * height).abs() / 12


def _ratio(part: Any, whole: Any) -> Any:
    return part / whole.masked_fill(whole == 0, 1)


BY_NAME: dict[str, Callable[[Any, Any], Any]] = {"upright": upright, "rotated": rotated, "probiou": probiou}
