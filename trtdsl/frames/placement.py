"""`Placement`: where a frame lies in a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import ArgumentError
from .taps import INTERPOLATIONS, Taps, taps

Box = Sequence[int]  # left, top, right, bottom


@dataclass(frozen=True)
class Placement:
    """A frame is resized to `scaled`, and laid with its corner at `corner` on an input of `size`. Each is (x, y).

    What sticks out is cropped, and what stays bare gets the value `fill`. The `interpolation` "linear" is OpenCV's,
    which doesn't smooth as it shrinks. The others are Pillow's, such as "bilinear" and "bicubic", which do.
    """

    size: tuple[int, int]
    scaled: tuple[int, int]
    corner: tuple[int, int] = (0, 0)
    interpolation: str = "linear"
    fill: int = 114

    def __post_init__(self) -> None:
        if self.interpolation not in INTERPOLATIONS:
            raise ArgumentError(f"interpolation is one of {', '.join(INTERPOLATIONS)}, but got {self.interpolation!r}")
        if not all(self._kept()) or not 0 <= self.fill <= 255:
            raise ArgumentError(f"{self} shows nothing of the frame, or has a fill outside 0 to 255")

    def _kept(self) -> list[range]:
        """For x, then y: the pixels of the resized frame that the input shows."""
        return [range(max(0, -at), min(n, size - at)) for size, n, at in zip(self.size, self.scaled, self.corner)]

    def _taps(self, width: int, height: int) -> list[Taps]:
        return [taps(*axis, self.interpolation) for axis in zip((width, height), self.scaled, self._kept())]

    def apply(self, frame: np.ndarray, gray: bool = False) -> np.ndarray:
        """The input's pixels for a uint8 (height, width, channels) frame, made on the host. `gray` takes RGB's luma."""
        if gray and frame.shape[2] == 3:
            frame = np.asarray(Image.fromarray(frame).convert("L"))[..., None]
        (across, down), (left, top) = self._kept(), (max(0, at) for at in self.corner)
        result = np.full((*self.size[::-1], frame.shape[2]), self.fill, np.uint8)
        shown = result[top : top + len(down), left : left + len(across)]
        if self.interpolation == "linear":
            columns, rows = self._taps(frame.shape[1], frame.shape[0])
            total = np.full(shown.shape, 2, np.int32)
            for indices, weights in zip(rows.indices.T, rows.weights.T):
                lines = frame[indices]
                mixed = sum(lines[:, at] * by[:, None] for at, by in zip(columns.indices.T, columns.weights.T))
                total += weights[:, None, None] * (mixed >> 4) >> 16
            shown[:] = total >> 2
        elif frame.shape[2] == 3:
            shown[:] = self._resized(Image.fromarray(frame))
        else:
            for channel in range(frame.shape[2]):
                shown[..., channel] = self._resized(Image.fromarray(frame[..., channel]))
        return result

    def _resized(self, image: Image.Image) -> np.ndarray:
        (across, down), method = self._kept(), Image.Resampling[self.interpolation.upper()]
        box = across.start, down.start, across.stop, down.stop
        if self.scaled[0] * self.scaled[1] <= 16 * len(across) * len(down):
            return np.asarray(image.resize(self.scaled, method).crop(box))
        # Of a long strip, only what is kept is enlarged.
        source = tuple(np.multiply(box, image.size * 2) / (self.scaled * 2))
        return np.asarray(image.resize((len(across), len(down)), method, source))

    def to_frame(self, points: np.ndarray, width: int, height: int) -> np.ndarray:
        """Points (..., 2) of the input, in the pixels of a frame of this size."""
        gain = np.array([width / self.scaled[0], height / self.scaled[1]], np.float32)
        return (points - np.array(self.corner, np.float32)) * gain

    def masks(
        self, planes: np.ndarray, coefficients: np.ndarray, boxes: Sequence[Box], width: int, height: int
    ) -> list[np.ndarray]:
        """For each box in a frame of this size, the pixels where its mixture of the planes is positive.

        `planes` (count, rows, columns) cover the input at any resolution, and are interpolated linearly. Each box has
        a row of `coefficients`, and is left, top, right and bottom in whole pixels.
        """
        axes, found = self._in_planes(planes.shape[1:], width, height), []
        for weights, (left, top, right, bottom) in zip(coefficients.astype(np.float32), boxes):
            mixture = np.tensordot(weights, planes.astype(np.float32, copy=False), 1)
            for pixels, (step, offset, least, most) in zip(
                (np.arange(top, bottom), np.arange(left, right)), axes[::-1]
            ):
                before, fraction = np.divmod((pixels * step + offset).clip(least, most), 1)
                low, high = (mixture[np.minimum(before + n, len(mixture) - 1).astype(int)] for n in (0, 1))
                mixture = (low + (high - low) * fraction[:, None].astype(np.float32)).T
            found.append(mixture > 0)
        return found

    def _in_planes(self, shape: Sequence[int], width: int, height: int) -> list[tuple[float, float, float, float]]:
        """For x, then y: a frame's pixel i lies at `step * i + offset` in the planes, within a least and a most."""
        found = []
        for cells, size, scaled, corner, length in zip(
            shape[::-1], self.size, self.scaled, self.corner, (width, height)
        ):
            ratio = cells / size
            step, least = scaled / length * ratio, min(max(0, corner * ratio // 1), cells - 1)
            most = max(least, min(cells, -(-(corner + scaled) * ratio // 1)) - 1)
            found.append((step, corner * ratio + step / 2 - 0.5, least, most))
        return found
