"""Checking exact profiles with rows whose results are known from another batch, where rows are independent."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ..core import profiles
from ..core.signature import check_shapes
from .executor import Executor
from .serialized import SerializedEngine


class Replicas:
    """The rows of some inputs, shuffled and repeated into batches of another size."""

    def __init__(self, serialized: SerializedEngine, inputs: Sequence[np.ndarray], sizes: dict[str, int]) -> None:
        self._specs, self._batch, self._inputs = serialized.inputs or [], serialized.batch or "", inputs
        self.sizes, self._size = sizes, sizes[self._batch]
        self._rows = check_shapes(self._specs, [x.shape for x in inputs])[self._batch]
        count, generator = -(-self._rows // self._size) * self._size, np.random.default_rng(0)
        rounds = [generator.permutation(self._rows) for _ in range(-(-count // self._rows))]
        self._picks = np.concatenate(rounds)[:count]

    def batches(self) -> Iterator[list[np.ndarray]]:
        for picks in self._picks.reshape(-1, self._size):
            yield [x[picks] if profiles.leads(spec, self._batch) else x for spec, x in zip(self._specs, self._inputs)]

    def mismatch(
        self, executor: Executor, right: Sequence[np.ndarray], judge: Callable[[Sequence[np.ndarray]], str | None]
    ) -> str | None:
        """What `judge` finds wrong in the `right` results, once a round of replicas has replaced their rows."""
        results = [np.concatenate(parts) for parts in zip(*map(executor.call, self.batches()))]
        judged, count = list(right), len(self._picks)
        for start in range(0, count, self._rows):
            turn, found = slice(start, start + self._rows), [array.copy() for array in right]
            for whole, result in zip(found, results):
                row = whole.size // self._rows
                whole.reshape(self._rows, row)[self._picks[turn]] = result.reshape(count, row)[turn]
            # Copies of a row nearly always have the same bits, and need no second comparison.
            if not all(map(np.array_equal, found, judged)) and (text := judge(judged := found)):
                return f"{text}, once its rows are in batches of {self._size}"
        return None


def for_other_profiles(
    serialized: SerializedEngine, cases: Sequence[Sequence[np.ndarray]]
) -> Iterator[tuple[int, Replicas]]:
    """For each exact profile that none of these inputs fits, replicas of the largest that can serve, and its index."""
    if not (batch := serialized.batch):
        return
    seen: list[Mapping[str, int]] = [check_shapes(serialized.inputs or [], [x.shape for x in case]) for case in cases]
    for index, sizes in sorted(enumerate(seen), key=lambda pair: -pair[1][batch]):
        for size in profiles.exact_batches(serialized.profiles, batch, sizes) if sizes[batch] else ():
            if (other := {**sizes, batch: size}) not in seen:
                seen.append(other)
                yield index, Replicas(serialized, cases[index], other)
