"""Operations that rearrange, repeat and join elements."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..core.expr import sym_min
from ..core.signature import show
from ..errors import ArgumentError, ShapeError
from ..graph import Graph, SymInt, Tensor
from ..graph.sizes import Int, Sizes
from .base import as_operand, as_size, axes_of, axis_of, constant, differ, network_of, same, size_list
from .casts import BYTES, cast, convert, moving, raw_as, result_type


def _joined(x: Tensor, network: Graph) -> Tensor:
    """A constant that meets a dynamic size. Parameters take the network's precision; other constants keep theirs."""
    if not x.is_constant:
        return x
    joined = network.constant(x)
    return convert(joined, network.dtype) if x.dtype == dtypes.float32 else joined


def reshape(input: Tensor, *sizes: Sizes, shape: Sizes | None = None) -> Tensor:
    """The elements in a new shape, in which one size may be -1.

    torch may or may not copy, so a write to the result or to the original makes the other unusable.
    """
    x = as_operand(input)
    return _reshaped(x, size_list(sizes if shape is None else [shape])).view_of(x)


def view(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """A view in a new shape, in which one size may be -1. Unlike torch, it needs no contiguous tensor."""
    x, shape = as_operand(input), size_list(sizes if size is None else [size])
    return _reshaped(x, shape).view_of(x, lambda x: _reshaped(x, shape), lambda x, part: _reshaped(part, x.shape))


def _reshaped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    sizes = list(shape)
    free = [axis for axis, size in enumerate(sizes) if same(size, -1)]
    if len(free) > 1 or len(sizes) > 8 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(f"{show(sizes)} is no valid shape: at most one size is -1, and TensorRT allows 8 axes")
    total, known = x.numel(), math.prod(size for size in sizes if not same(size, -1))
    if isinstance(total, int) and isinstance(known, int):
        if free and known:
            sizes[free[0]] = total // known
        if math.prod(sizes) != total or -1 in sizes:
            raise ShapeError(f"can't reshape a tensor of shape {x.shape} to {show(shape)}")
    network = network_of(x, *sizes)
    if network is None:
        return constant(x.value.array.reshape(sizes), x)
    if len(sizes) == x.ndim and all(map(same, sizes, x.shape)):
        return x
    dynamic = any(isinstance(size, SymInt) for size in sizes)
    target: dict[str, Any] = {"inputs": {1: network.sizes(sizes)}} if dynamic else {"reshape_dims": sizes}
    return moving(_joined(x, network), lambda x: network.emit("shuffle", x.raw, zero_is_placeholder=False, **target))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view`, to the shape of `other`."""
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape`, to the shape of `other`."""
    return reshape(input, other.shape)


def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the given order."""
    x = as_operand(input)
    axes = axes_of(x, size_list(order) if dims is None else dims)
    if len(axes) != x.ndim:
        raise ShapeError(f"permute needs all {x.ndim} axes of a tensor of shape {x.shape}, but got {axes}")
    back = [axes.index(axis) for axis in range(x.ndim)]
    return _permuted(x, axes).view_of(x, lambda x: _permuted(x, axes), lambda _, part: _permuted(part, back))


def _permuted(x: Tensor, axes: list[int]) -> Tensor:
    if x.is_constant:
        return constant(x.value.array.transpose(axes), x)
    return x if axes == sorted(axes) else moving(x, lambda x: x.network.emit("shuffle", x.raw, first_transpose=axes))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    swap = {axis_of(input, dim0): axis_of(input, dim1), axis_of(input, dim1): axis_of(input, dim0)}
    return permute(input, [swap.get(axis, axis) for axis in range(input.ndim)])


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes swapped."""
    return transpose(input, axis0, axis1)


def t(input: Tensor) -> Tensor:
    """A view of a matrix, transposed. A vector or a scalar stays as it is."""
    if input.ndim > 2:
        raise ShapeError(f"t takes at most 2 axes, but got a tensor of shape {input.shape}")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the `source` axes moved to `destination`, and the others in their old order."""
    sources, destinations = axes_of(input, source), axes_of(input, destination)
    if len(sources) != len(destinations):
        raise ArgumentError(f"movedim needs as many destinations as sources, but got {source} and {destination}")
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return permute(input, order)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the axes from `start_dim` to `end_dim` into one, by `reshape`."""
    start, end, shape = axis_of(input, start_dim), axis_of(input, end_dim) + 1, input.shape
    if start >= end:
        raise ShapeError(f"flatten's start_dim {start_dim} comes after its end_dim {end_dim} for the shape {shape}")
    return reshape(input, [*shape[:start], math.prod(shape[start:end]), *shape[end:]])


def unflatten(input: Tensor, dim: int, sizes: Sequence[Int]) -> Tensor:
    """A view with the axis `dim` split into axes of `sizes`, one of which may be -1."""
    axis, shape = axis_of(input, dim), input.shape
    known = math.prod(size for size in sizes if not same(size, -1))
    return view(
        input, [*shape[:axis], *(shape[axis] // known if same(s, -1) else s for s in sizes), *shape[axis + 1 :]]
    )


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1 at `dim`."""
    axis = axis_of(input, dim, extra=1)
    return view(input, [*input.shape[:axis], 1, *input.shape[axis:]])


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A view without the axes of size 1, among `dim` or all. A dynamic size that is 1 only sometimes raises."""
    axes = axes_of(input, dim)
    return view(input, [size for axis, size in enumerate(input.shape) if axis not in axes or size != 1])


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Leading axes of size 1, since TensorRT broadcasts only between equal ranks."""
    return x if x.ndim == rank else reshape(x, [1] * (rank - x.ndim) + list(x.shape))


def on_axis(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of `x`."""
    return reshape(vector, [-1] + [1] * (x.ndim - axis - 1))


def strided(
    x: Tensor, starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[Any], mode: str = "", fill: Any = 0
) -> Tensor:
    """TensorRT's slice. `mode` is the SampleMode for coordinates that lie outside `x`."""
    network = network_of(x, *starts, *sizes, *steps)
    if network is None:
        return constant(_strided_array(x.value.array, starts, sizes, steps, mode, fill), x)

    def emit(x: Tensor) -> Tensor:
        arguments = [starts, sizes, steps]
        inputs = {i + 1: network.sizes(a) for i, a in enumerate(arguments) if any(isinstance(v, SymInt) for v in a)}
        static = [[1] * x.ndim if i + 1 in inputs else list(a) for i, a in enumerate(arguments)]
        if mode == "FILL" and fill != 0:
            inputs[4] = network.constant(np.array(fill), x.dtype).raw
        return network.emit(
            "slice", x.raw, *static, inputs=inputs, mode=getattr(trt.SampleMode, mode or "STRICT_BOUNDS")
        )

    return moving(_joined(x, network), emit)


def _strided_array(array: Any, starts: Any, sizes: Any, steps: Any, mode: str, fill: Any) -> np.ndarray:
    for axis, (start, size, step) in enumerate(zip(starts, sizes, steps)):
        if (start, size, step) == (0, array.shape[axis], 1):
            continue
        index = start + step * np.arange(size)
        if mode and size:
            before, after = max(0, -index.min()), max(0, index.max() + 1 - array.shape[axis])
            widths = [(before, after) if other == axis else (0, 0) for other in range(array.ndim)]
            how: Any = {"FILL": "constant", "CLAMP": "edge"}.get(mode, mode.lower())
            array = np.pad(array, widths, how, **({"constant_values": fill} if mode == "FILL" else {}))
            index += before
        array = array.take(index, axis)
    return array


def along(x: Tensor, axis: int, start: Any, size: Any, step: Any = 1, mode: str = "") -> Tensor:
    """`strided` on one axis."""
    starts, sizes, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], sizes[axis], steps[axis] = start, size, step
    return strided(x, starts, sizes, steps, mode)


def expand(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """A view with axes of size 1 repeated to the given sizes, where -1 keeps a size."""
    shape = size_list(sizes if size is None else [size])
    return _expanded(input, shape).view_of(input, lambda x: _expanded(x, shape))


def _expanded(input: Tensor, shape: list[Any]) -> Tensor:
    x = with_rank(as_operand(input), max(len(shape), input.ndim))
    sizes = [have if same(want, -1) else want for have, want in zip(x.shape, shape)]
    negative = any(isinstance(size, int) and size < 0 for size in sizes)
    if (
        negative
        or len(sizes) != x.ndim
        or any(differ(have, 1) and differ(have, want) for have, want in zip(x.shape, sizes))
    ):
        raise ShapeError(f"can't expand a tensor of shape {input.shape} to {show(shape)}")
    sizes = [have if differ(have, 1) else want for have, want in zip(x.shape, sizes)]
    if network_of(x, *sizes) is None:
        result = constant(np.broadcast_to(x.value.array, sizes), x)
    elif all(map(same, sizes, x.shape)):
        return x
    else:
        steps = [1 if same(have, want) else sym_min(have - 1, 1) for have, want in zip(x.shape, sizes)]
        result = strided(x, [0] * x.ndim, sizes, steps)
    result.value.derived[unexpanded] = x.value
    return result


def unexpanded(x: Tensor) -> Tensor:
    """What `expand` made a tensor from, with the same rank, or else the tensor itself."""
    return Tensor(x.value.derived.get(unexpanded, x.value))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand`, to the shape of `other`."""
    return expand(input, other.shape)


def broadcast_shape(*tensors: Tensor) -> list[Any]:
    """The shape that tensors broadcast to."""
    rank = max(x.ndim for x in tensors)
    shape = []
    for sizes in zip(*([1] * (rank - x.ndim) + list(x.shape) for x in tensors)):
        static = {size for size in sizes if isinstance(size, int)} - {1}
        if len(static) > 1:
            raise ShapeError(f"the shapes {' and '.join(str(x.shape) for x in tensors)} don't broadcast")
        dynamic = [size for size in sizes if isinstance(size, SymInt)]
        widest = functools.reduce(lambda a, b: a if a is b else a.combine("MAX", b), dynamic) if dynamic else 1
        shape.append(static.pop() if static else widest)
    return shape


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor expanded to the shape that they all broadcast to."""
    shape = broadcast_shape(*tensors)
    return tuple(expand(x, shape) for x in tensors)


def repeat(input: Tensor, *repeats: Sizes) -> Tensor:
    """The whole tensor repeated along each axis, by a count for each."""
    counts = size_list(repeats)
    if len(counts) < input.ndim:
        raise ShapeError(f"repeat needs a count for each axis of a tensor of shape {input.shape}, but got {counts}")
    x = with_rank(input, len(counts))
    sizes = [size * count for size, count in zip(x.shape, counts)]
    if all(same(size, 1) or same(count, 1) for size, count in zip(x.shape, counts)):
        return Tensor(expand(x, sizes).value)
    return strided(x, [0] * x.ndim, sizes, [1] * x.ndim, "WRAP")


def tile(input: Tensor, *repeats: Sizes, dims: Sizes | None = None) -> Tensor:
    """`repeat`, with 1 for the leading axes that have no count."""
    counts = size_list(repeats if dims is None else [dims])
    return repeat(input, [1] * (input.ndim - len(counts)) + counts)


def repeat_interleave(input: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    """Each slice along `dim` repeated in place. A tensor of counts must be a constant."""
    if isinstance(repeats, Tensor) and not repeats.is_constant:
        raise ArgumentError("repeat_interleave doesn't support computed repeats, since they would decide its shape")
    x, axis = (flatten(input), 0) if dim is None else (input, axis_of(input, dim))
    if isinstance(repeats, Tensor) and repeats.numel() != 1:
        counts = repeats.numpy()
        if repeats.is_floating_point() or counts.shape != (x.size(axis),) or (counts < 0).any():
            raise ShapeError(f"repeat_interleave needs a count of 0 or more for each of {x.size(axis)} slices")
        result = x.index_select(axis, constant(np.arange(len(counts)).repeat(counts)))
    else:
        sizes = [*x.shape[:axis], x.size(axis), as_size(repeats), *x.shape[axis + 1 :]]
        result = flatten(expand(unsqueeze(x, axis + 1), sizes), axis, axis + 1)
    if differ(result.shape[axis], output_size):
        raise ShapeError(f"repeat_interleave gives {result.shape[axis]} elements, not output_size={output_size}")
    return Tensor(result.value)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    if not isinstance(tensors, Sequence) or not tensors:
        raise ArgumentError("cat takes a non-empty list of tensors")
    parts = [as_operand(x) for x in tensors]
    dtype = result_type(parts)
    parts = [x for x in parts if x.value.dims != (0,)] or parts[:1]  # torch skips these whatever the rank
    axis, first = axis_of(parts[0], dim), parts[0]
    for x in parts:
        clash = (differ(a, b) for other, (a, b) in enumerate(zip(x.shape, first.shape)) if other != axis)
        if x.ndim != first.ndim or not x.ndim or any(clash):
            raise ShapeError(f"cat along dim {dim} can't join the shapes {first.shape} and {x.shape}")
    network = network_of(*parts)
    if network is None:
        return constant(np.concatenate([cast(x, dtype).value.array for x in parts], axis), *parts)
    parts = [x for x in parts if not same(x.shape[axis], 0)] or [x for x in parts if not x.is_constant][:1]
    carrier = dtypes.float16 if dtype in BYTES else dtype
    return convert(network.emit("concatenation", [raw_as(network, x, carrier) for x in parts], axis=axis), dtype)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    if not isinstance(tensors, Sequence) or not tensors:
        raise ArgumentError("stack takes a non-empty list of tensors")
    parts = [as_operand(x) for x in tensors]
    return cat([unsqueeze(x, dim) for x in parts], axis_of(parts[0], dim, extra=1))


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along axis 1, or along axis 0 if they are vectors."""
    parts = [with_rank(x, max(x.ndim, 1)) for x in tensors]
    return cat(parts, int(any(x.ndim > 1 for x in parts)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along axis 0, with vectors as rows."""
    return cat([with_rank(x, max(x.ndim, 2)) for x in tensors])


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. `indexing="xy"` swaps the first two axes."""
    axes = list(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors)
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f"meshgrid's indexing must be 'ij' or 'xy', but got {indexing!r}")
    if indexing == "xy" and len(axes) > 1:
        second, first, *rest = meshgrid(axes[1], axes[0], *axes[2:])
        return first, second, *rest
    sizes = [x.numel() for x in axes]
    return tuple(
        expand(reshape(x, [size if j == i else 1 for j, size in enumerate(sizes)]), sizes) for i, x in enumerate(axes)
    )
