"""The inputs of a check: the user's own, or made-up ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.profiles import is_exact
from ..core.signature import Dim, Input, check_shapes, corner, host_inputs, split_batch
from ..display.flops import count_flops
from ..errors import ArgumentError, Error
from ..graph import View

# Beyond these, the simulator would take minutes, or more memory than the host may have.
MOST_FLOPS, MOST_ELEMENTS = 4 * 10**12, 2**28


@dataclass(frozen=True)
class Sample:
    arrays: list[np.ndarray]
    sizes: dict[str, int]  # of the Dims
    is_own: bool = False  # whether the user gave it


def own(inputs: Sequence[Input], batches: Any) -> list[Sample]:
    """The batches of `check=`, which must fit the inputs."""
    samples = []
    for number, batch in enumerate(batches):
        try:
            arrays = host_inputs(inputs, *split_batch(batch))
        except Error as error:
            raise type(error)(f"batch {number} of check=: {error}") from None
        samples.append(Sample(arrays, check_shapes(inputs, [array.shape for array in arrays]), is_own=True))
    if not samples:
        raise ArgumentError("check= holds no batches; give a few real inputs, or True for made-up ones")
    return samples


def shapes(profiles: Sequence[Sequence[Dim]], batch: str | None = None) -> list[list[dict[str, int]]]:
    """For each run, the Dims' sizes to choose from: every profile's `opt`, and then other sizes, the cheapest first.

    A network may be valid only at some sizes, such as multiples of its stride. Where the rows along `batch` are
    independent, an exact profile that differs from an earlier one only there needs no run of the simulator.
    """
    every, opts = [corner(dims, "opt") for dims in profiles], list[dict[str, int]]()
    for sizes, dims in zip(every, profiles):
        free = batch if is_exact(dims) else None
        if not any(all(name == free or size == sizes[name] for name, size in run.items()) for run in opts):
            opts.append(sizes)
    picks = (lambda d: d.min + 2, lambda d: max(d.min, 1), lambda d: 2 * d.opt, lambda d: d.max)
    others = [{dim.name: min(pick(dim), dim.max) for dim in dims} for dims in profiles for pick in picks]
    others = [sizes for index, sizes in enumerate(others) if sizes not in every + others[:index]]
    return [[sizes] for sizes in opts] + [others] * bool(others)


def too_large(view: View, sizes: Mapping[str, int]) -> str | None:
    """Why the simulator isn't asked to run at these sizes, if it isn't."""
    nodes = list(view.live & view.data_nodes())
    tensors = [raw for node in nodes for raw in node.outputs]
    largest = view.graph.read_at(lambda: max((math.prod(raw.shape) for raw in tensors), default=0), sizes) or 0
    if largest > MOST_ELEMENTS:
        return f"a tensor has {largest:,} elements, and the limit is {MOST_ELEMENTS:,}"
    if (flops := sum(count_flops(view, nodes, sizes) or ())) > MOST_FLOPS:
        return f"it takes {flops / 1e12:.1f} TFLOP, and the limit is {MOST_FLOPS / 1e12:g}"
    return None


def made_up(inputs: Sequence[Input], sizes: dict[str, int], tame_only: bool) -> Iterator[Sample]:
    """Lively inputs, then tame ones for a network that can't take those: floats within 0 to 1, and integers alike."""
    has_integers = not all(dtypes.is_float(spec.dtype) for spec in inputs)
    for tame in [None] * (not tame_only) + [1] + [0] * has_integers:
        generator = np.random.default_rng(0)
        arrays = [np.asarray(_values(generator, spec.at(sizes), spec.dtype, tame), spec.dtype) for spec in inputs]
        yield Sample(arrays, sizes)


def _values(generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype, tame: int | None) -> np.ndarray:
    """`tame` is the value of every integer, or None for lively values."""
    values: np.ndarray
    if dtypes.is_float(dtype) or (dtype == dtypes.uint8 and tame is None):
        values = generator.standard_normal(shape, np.float32)
        # Rows that differ in their mean, so that a mix-up of them outlasts pooling.
        for axis, size in enumerate(shape):
            values += 0.3 * generator.standard_normal([size] + [1] * (len(shape) - axis - 1), np.float32)
        # Few levels, which compress when they are stored. They avoid halves, where rounding may go either way.
        values = np.round(values * 8) / 8 + math.pi / 100
        squashed = 1 / (1 + np.exp(-values))
        return squashed * 255 if dtype == dtypes.uint8 else values if tame is None else squashed
    if tame is not None or not shape:
        return np.full(shape, 1 if tame is None else tame)
    # 0 and 1 suit ids, indices and masks alike. A mask that begins with 1 leaves no row empty.
    values = generator.integers(0, 2, shape)
    values[..., :1] = 1
    return values
