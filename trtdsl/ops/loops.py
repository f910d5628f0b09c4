"""TensorRT loops."""

from collections.abc import Callable, Sequence

from ..backend import trt
from ..core import dtypes
from ..graph import Tensor
from .base import as_operand, network_of
from .casts import raw_as
from .shapes import stack


def scan(
    step: Callable[..., Sequence[Tensor]], x: Tensor, states: Sequence[Tensor], reverse: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """Runs `states = step(x[i], *states)` over the first axis.

    Returns the first state after every step, stacked in the order of `x`, and the final states.
    """
    network = network_of(x, *states)
    if network is None:
        rows = []
        for row in list(x)[:: -1 if reverse else 1]:
            states = step(row, *states)
            rows.append(states[0])
        return stack(rows[:: -1 if reverse else 1]), list(states)
    x = network.constant(x, network.dtype) if x.is_constant else x
    count = raw_as(network, as_operand(x.shape[0]), dtypes.int32)
    initial = [raw_as(network, state, x.dtype) for state in states]
    loop = network.raw.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    item = network.wrap(loop.add_iterator(x.raw, 0, reverse))
    recurrences = [loop.add_recurrence(raw) for raw in initial]
    updated = step(item, *map(network.wrap, recurrences))
    for recurrence, state in zip(recurrences, updated):
        recurrence.set_input(1, state.raw)
    stacked = loop.add_loop_output(updated[0].raw, trt.LoopOutput.REVERSE if reverse else trt.LoopOutput.CONCATENATE, 0)
    stacked.set_input(1, count)
    finals = [loop.add_loop_output(recurrence.get_output(0), trt.LoopOutput.LAST_VALUE) for recurrence in recurrences]
    return network.wrap(stacked), [network.wrap(final) for final in finals]
