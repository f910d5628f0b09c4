"""Optimization profiles, each a list of Dims: which exact ones an engine gets, and which one a call takes."""

import math
from collections.abc import Mapping, Sequence

from ..errors import ShapeError
from .signature import UNBOUNDED, Dim, Input, corner, dims_of

Profile = Sequence[Dim]
_POWERS = 8  # each costs a build, and seconds of compilation where it first runs


def batch_of(inputs: Sequence[Input]) -> Dim | None:
    """The first Dim that is an input's first axis."""
    return next((spec.shape[0] for spec in inputs if spec.shape and isinstance(spec.shape[0], Dim)), None)


def leads(spec: Input, batch: str | None) -> bool:
    """Whether an input's first axis is the Dim of this name."""
    return any(isinstance(size, Dim) and size.name == batch for size in spec.shape[:1])


def exact_sizes(inputs: Sequence[Input]) -> list[dict[str, int]]:
    """The sizes that deserve profiles of their own: `opt` first, then the batch or the only Dim at powers of two."""
    dims = dims_of(inputs)
    opt, stepped = corner(dims, "opt"), batch_of(inputs) or (dims[0] if len(dims) == 1 else None)
    if stepped is None or stepped.max == UNBOUNDED:
        return [opt] if dims else []
    powers = [2**n for n in range(31) if stepped.min <= 2**n <= stepped.max]
    nearest = sorted(powers, key=lambda size: abs(math.log(size / max(stepped.opt, 1))))[:_POWERS]
    top = [stepped.max] if stepped.max < 2 * max([*nearest, stepped.opt]) else []
    return [opt, *(opt | {stepped.name: size} for size in sorted({*nearest, *top} - {stepped.opt}))]


def exact(sizes: Mapping[str, int]) -> list[Dim]:
    """The profile that holds these sizes alone."""
    return [Dim(name, size, size, size) for name, size in sizes.items()]


def is_exact(profile: Profile) -> bool:
    return all(dim.min == dim.max for dim in profile)


def exact_batches(profiles: Sequence[Profile], batch: str, sizes: Mapping[str, int]) -> list[int]:
    """The batches that have exact profiles while the other Dims have these sizes, the smallest first."""
    points = [corner(profile, "opt") for profile in profiles if is_exact(profile)]
    return sorted({point[batch] for point in points if point[batch] and point == {**sizes, batch: point[batch]}})


def choose(profiles: Sequence[Profile], sizes: Mapping[str, int]) -> int:
    """Of the profiles that hold these sizes, the one that was tuned nearest to them, and then the narrowest."""
    fitting = [i for i, dims in enumerate(profiles) if all(dim.min <= sizes[dim.name] <= dim.max for dim in dims)]
    if not fitting:
        ranges = "; ".join(", ".join(f"{dim} in {dim.min}..{dim.max}" for dim in dims) for dims in profiles)
        raise ShapeError(f"the sizes {dict(sizes)} lie in none of this engine's profiles: {ranges}")

    def distance(index: int) -> tuple[float, int]:
        dims = profiles[index]
        return sum(abs(math.log((sizes[d.name] + 1) / (d.opt + 1))) for d in dims), sum(d.max - d.min for d in dims)

    return min(fitting, key=distance)
