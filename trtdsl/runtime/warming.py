"""Making an engine ready for the shapes that it will get, and having RTX specialise its kernels to them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import backend
from ..core import dtypes
from ..core.signature import Input, corner, dims_of, host_inputs, split_batch
from ..errors import ArgumentError, Error, ShapeError
from .executor import Executor
from .expected import deviation
from .layout import Shapes
from .serialized import SerializedEngine
from .timing import sample_inputs

Example = Callable[[], list[np.ndarray]]  # made anew for each use, since all of them may not fit in memory
_MOST = 4096
_BOUNDS = np.array([0.004, 0.04])  # on the deviation between two fp16 kernels' results


def examples(
    serialized: SerializedEngine, batches: Sequence[Any], wishes: Mapping[str, Any], max_graphs: int
) -> list[Example]:
    """The caller's batches, and made-up ones for each combination of sizes. With neither, one for each profile."""
    inputs = serialized.inputs or []
    given = [host_inputs(inputs, *split_batch(batch)) for batch in batches]
    choices = {name: _sizes(inputs, name, wish) for name, wish in wishes.items()}
    count = len(given) + (math.prod(map(len, choices.values())) if choices else 0)
    if count > (max_graphs or _MOST):
        advice = "name fewer, or raise max_graphs" if max_graphs else "name fewer"
        raise ArgumentError(f"these are {count:,} sets of shapes, but the engine keeps {max_graphs or _MOST}; {advice}")
    opt = corner(dims_of(inputs), "opt")
    points = [opt | dict(zip(choices, sizes)) for sizes in itertools.product(*choices.values())] if choices else []
    if not points and not given:
        points = [corner(profile, "opt") for profile in serialized.profiles]
    made_up = [lambda sizes=sizes: sample_inputs(inputs, sizes) for sizes in points]
    return [*(arrays.copy for arrays in given), *made_up]


def _sizes(inputs: Sequence[Input], name: str, wish: Any) -> list[int]:
    dims = {dim.name: dim for dim in dims_of(inputs)}
    if name not in dims:
        raise ArgumentError(f"this engine has no Dim {name!r}; its Dims are {', '.join(dims) or 'none'}")
    dim, sizes = dims[name], list(itertools.islice(wish, 2**20)) if isinstance(wish, Iterable) else [wish]
    if not sizes or not all(isinstance(size, int | np.integer) for size in sizes):
        raise ArgumentError(f"{name} takes a size, or several in a list or a range, but got {wish!r}")
    if outside := [size for size in sizes if not dim.min <= size <= dim.max]:
        raise ShapeError(f"this engine takes {dim} in {dim.min}..{dim.max}, but got {outside[0]}")
    return list(dict.fromkeys(map(int, sizes)))


def warm_up(executor: Executor, examples: Sequence[Example]) -> None:
    """The first round grows the memory, which would cost the graphs of a single round."""
    with executor.lock:
        executor.runner.footprint.expect(len(examples))
        executor.make_room(len(examples))
    for example in examples:
        executor.call(example())
    for example in examples:
        with executor.lock:
            layout = executor.stage(arrays := example()).pieces[0].layout
            has_graph = any(key.layout is layout for key in executor.runner.recordings)
            if backend.compiles_just_in_time() and has_graph and not layout.is_exact:
                _specialize(executor, arrays, layout.shapes)


def _specialize(executor: Executor, arrays: list[np.ndarray], shapes: Shapes) -> None:
    """No build has checked these kernels, so they are used only if they agree with those for the whole range."""
    runner = executor.runner

    def results(specialized: bool) -> list[np.ndarray]:
        (runner.specialized.add if specialized else runner.specialized.discard)(shapes)
        with executor.device:
            runner.recordings.drop(lambda key: key.layout.shapes == shapes)
        executor.stage(arrays)
        return executor.call(arrays)

    if shapes in runner.specialized:
        return
    expected, agrees = executor.call(arrays), False
    bounds = _BOUNDS * (8 if executor.serialized.precision == "bf16" else 1)
    try:
        with contextlib.suppress(Error):
            agrees = all(_agree(*pair, bounds) for pair in zip(results(True), expected))
    finally:
        if not agrees:
            results(False)


def _agree(actual: np.ndarray, expected: np.ndarray, bounds: np.ndarray) -> bool:
    if not dtypes.is_float(expected.dtype):
        return np.array_equal(actual, expected)
    return not np.isnan(expected).any() and bool((deviation(actual, expected) <= bounds).all())
