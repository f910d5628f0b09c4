"""`Reference`: what a network should give, and how far rounding may move that."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..errors import Error
from ..graph import View
from ..runtime.expected import Expected, Result, deviation
from . import noise
from .simulation import Simulation

# The gain and the seed of each noisy run. One of two opposite noises tips any call that is close, and the stronger
# runs, which count only after a choice, make it all but sure that one tips whatever the engine did.
_RUNS = [(sign * gain, seed) for seed, gain in enumerate((1, 1, 4, 4)) for sign in (1, -1)]
_MARGINS = np.array([2, 3])  # the largest value varies more from run to run than the mean


class Reference:
    """It has to be closed."""

    def __init__(self, view: View) -> None:
        noises = noise.by_tensor(view)
        self.view, self._floor = view, noise.floor(view)
        self._jumpy = noise.after_choices(view, list(noises))
        self._simulation = Simulation(view, noises)

    def close(self) -> None:
        self._simulation.close()

    def expect(self, wanted: Sequence[Any], arrays: list[np.ndarray]) -> Expected:
        """The simulator's values of these ITensors, within bounds that most engines keep to."""
        results = self._simulation.run(wanted, arrays)
        floors = [np.array(self._floor if dtypes.is_float(values.dtype) else (0.0, 0.0)) for values in results]
        return Expected(arrays, [Result(values.shape, values, floor) for values, floor in zip(results, floors)])

    def widen(self, wanted: Sequence[Any], case: Expected, until: Sequence[np.ndarray] | None = None) -> None:
        """Raises the bounds to what noise does to this network. Given an engine's results, it stops once they pass."""
        floors = [result.bounds for result in case.results]
        for gain, seed in _RUNS:
            pending = [
                index
                for index, result in enumerate(case.results)
                if (abs(gain) == 1 or wanted[index] in self._jumpy) and (until is None or result.mismatch(until[index]))
            ]
            if not pending:
                break
            with contextlib.suppress(Error):  # noise can push an index out of its range
                for index, noisy in zip(
                    pending, self._simulation.run([wanted[i] for i in pending], case.inputs, gain, seed)
                ):
                    result = case.results[index]
                    found = deviation(noisy, result.values) if noisy.shape == result.shape else np.inf
                    bounds = np.maximum(result.bounds, floors[index] + _MARGINS * found)
                    case.results[index] = result._replace(bounds=bounds)

    def says_little(self, wanted: Sequence[Any], case: Expected) -> bool:
        """Whether a choice has left an output that a wrong engine could match too, as when NMS finds nothing."""
        return any(
            raw in self._jumpy and (result.bounds[0] > 0.5 or (result.values == result.values.ravel()[:1]).all())
            for raw, result in zip(wanted, case.results)
        )
