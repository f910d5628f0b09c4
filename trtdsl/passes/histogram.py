"""A tensor's magnitudes over any number of batches, in constant memory, and the ranges that follow from them."""

from typing import Any

import numpy as np

BINS = 2048
_LEVELS = 128


class Histogram:
    """Counts of the non-zero magnitudes. Zeros quantize exactly at any scale, and ReLU makes half of them."""

    def __init__(self) -> None:
        self.counts = np.zeros(BINS)
        self.top = 0.0  # the upper edge of the last bin
        self.largest = 0.0

    def add(self, magnitudes: Any, largest: float) -> None:
        """Counts a torch tensor whose maximum is `largest`."""
        self.largest = max(self.largest, largest)
        self.top = self.top or largest
        while self.top < largest:  # doubling merges whole bins, so no count is smeared
            self.counts = np.concatenate([self.counts.reshape(-1, 2).sum(axis=1), np.zeros(BINS // 2)])
            self.top *= 2
        if largest:
            self.counts += magnitudes[magnitudes > 0].histc(BINS, 0, self.top).cpu().numpy()

    def percentile(self, percent: float) -> float:
        running = np.cumsum(self.counts)
        edge = (int(np.searchsorted(running, running[-1] * percent / 100)) + 1) * self.top / BINS
        return min(edge, self.largest)

    def entropy(self) -> float:
        """The range whose 128 levels lose the least information, by KL divergence."""
        used = int(np.flatnonzero(self.counts)[-1]) + 1 if self.largest else 0
        candidates = [*range(_LEVELS, used, 8), used]
        best = min(candidates[::-1], key=self._divergence) if used > _LEVELS else used
        return min(best * self.top / BINS, self.largest)

    def _divergence(self, bins: int) -> float:
        kept = self.counts[:bins]
        clipped = kept.copy()
        clipped[-1] += self.counts[bins:].sum()
        level = np.arange(bins) * _LEVELS // bins
        filled = clipped > 0
        # Each level's mass is spread evenly over the bins of it that hold any.
        spread = (np.bincount(level, kept) / np.maximum(np.bincount(level, filled), 1))[level]
        p, q = clipped[filled] / clipped.sum(), np.maximum(spread[filled] / clipped.sum(), 1e-12)
        return float(np.sum(p * np.log(p / q)))
