"""Max, average and adaptive pooling."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

from .. import backend
from ..backend import trt
from ..core import dtypes
from ..core.expr import sym_min
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..graph import SymInt, Tensor
from ..graph.sizes import Int, Sizes
from .base import as_size, needs_network, per_axis, require_floats, same
from .casts import cast, to_float
from .convolution import spatial
from .creation import arange
from .elementwise import clamp, maximum, minimum
from .gathering import sample_windows, take_along
from .padding import pad, pad_widths
from .pool_indices import locate, locate_sliding
from .public import Ranked, ranked
from .reductions import amax, mean, sum
from .shapes import along, on_axis, unsqueeze
from .slicing import unfold

OutputSize = Int | Sequence[Int | None] | None  # None keeps an axis as it is
_WINDOW_LIMIT = {2: 10**5, 3: 10**8}  # TensorRT's, on a window's elements, by its axes


def _whole_axes(x: Tensor, rank: int, kernel: Any, stride: Any, padding: Any) -> tuple[list[int], Any, Any]:
    """`pool(x, x.shape[2:])`. A window can be dynamic only by covering its axis. Those axes, and the other windows."""
    kernels, strides = ([*v] if isinstance(v, Sequence) else [v] * rank for v in (kernel, stride or kernel))
    axes = [axis for axis, size in enumerate(kernels, -rank) if isinstance(size, SymInt)]
    if not axes or x.ndim <= rank or len(kernels) != rank or len(strides) != rank:
        return [], kernel, stride
    for axis in axes:
        if per_axis(padding, rank, "padding")[axis] or kernels[axis] != x.shape[axis]:
            raise UnsupportedError(f"a dynamic kernel_size must cover its axis of {x.shape}, with no padding")
        kernels[axis] = strides[axis] = 1
    return axes, kernels, strides


def _window(name: str, rank: int, kernel: Any, stride: Any, padding: Any) -> list[tuple[int, ...]]:
    kernel = per_axis(kernel, rank, "kernel_size", 1)
    stride, padding = per_axis(stride or kernel, rank, "stride", 1), per_axis(padding, rank, "padding")
    if any(p > k // 2 for p, k in zip(padding, kernel)):
        raise ArgumentError(f"{name}'s padding {padding} must be at most half of its kernel_size {kernel}")
    return [kernel, stride, padding]


def _counts(name: str, x: Tensor, spans: Any, stride: Any, padding: Any, ceil_mode: bool) -> list[Any]:
    """torch's output sizes: in ceil mode, a last window that starts in the padding is dropped."""
    counts = []
    for size, k, s, p in zip(x.shape[-len(spans) :], spans, stride, padding):
        count = (size + (2 * p - k + (s - 1) * ceil_mode)) // s + 1
        counts.append(sym_min(count, (size + (p - 1)) // s + 1) if ceil_mode else count)
        if isinstance(size, int) and counts[-1] < 1:
            raise ShapeError(f"{name} has a window of {tuple(spans)}, too large for a tensor of shape {x.shape}")
    return counts


def _longest(rank: int) -> int:
    """The most elements along one axis that a layer's window may have."""
    return _WINDOW_LIMIT[rank] - 1 if backend.pools_long_windows() else 255


def _pool(x: Tensor, kind: str, kernel: Any, stride: Any, before: Any, after: Any, **options: Any) -> Tensor:
    if math.prod(kernel) >= _WINDOW_LIMIT[len(kernel)] or max(kernel) > _longest(len(kernel)):
        for axis, window in enumerate(zip(kernel, stride, before, after), 2):
            x = x if window == (1, 1, 0, 0) else _pool_axis(x, kind, axis, *window, **options)
        return x
    op = getattr(trt.PoolingType, kind)
    return x.network.emit(
        "pooling_nd", x.raw, op, kernel, stride_nd=stride, pre_padding=before, post_padding=after, **options
    )


def _pool_axis(
    x: Tensor, kind: str, axis: int, span: int, step: int, before: int, after: int, **options: Any
) -> Tensor:
    """One axis of a window that is too large for one layer."""
    axes = range(2, x.ndim)
    longest = _longest(len(axes))
    if span <= longest:
        window = zip(*((span, step, before, after) if other == axis else (1, 1, 0, 0) for other in axes))
        return _pool(x, kind, *window, **options)
    x = pad(x, [0, 0] * (x.ndim - axis - 1) + [before, after], value=-math.inf if kind == "MAX" else 0)
    if span <= 16 * step:  # where windows overlap more, their indices would be too many
        return (amax if kind == "MAX" else mean)(unfold(x, axis, span, step), -1)
    parts = []
    for start in range(0, span, longest):
        length = min(longest, span - start)
        shifted = along(x, axis, start, x.shape[axis] - (span - length))
        part = _pool_axis(shifted, kind, axis, length, step, 0, 0, **options)
        parts.append(part if kind == "MAX" else part.float() * (length / span))
    return cast(functools.reduce(maximum if kind == "MAX" else operator.add, parts), x.dtype)


def _after(kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> list[int]:
    """Padding at the end with which rounding down gives ceil mode's windows, for any size."""
    return [min(p + s - 1, k - 1) if ceil_mode else p for k, s, p in zip(kernel, stride, padding)]


@needs_network
def _largest(input: Tensor, name: str, rank: int, window: list[tuple[int, ...]], ceil_mode: bool) -> Tensor:
    k, s, p, d = ([(lead, *v) for lead, v in zip((1, 1, 0, 1), window)]) if rank == 1 else window

    def layer(x: Tensor) -> Tensor:
        spans = [gap * (size - 1) + 1 for size, gap in zip(k, d)]
        counts, after = _counts(name, x, spans, s, p, ceil_mode), _after(spans, s, p, ceil_mode)
        if max(d) == 1:
            return _pool(x, "MAX", k, s, p, after)
        x = pad(x, pad_widths(p, after), value=-math.inf)
        for axis, (size, step, gap, count) in enumerate(zip(k, s, d, counts), 2):  # TensorRT has no dilation
            taps = [along(x, axis, tap * gap, count, step) for tap in range(size)]
            x = functools.reduce(maximum, taps)
        return x

    return cast(spatial(name, to_float(input), rank, layer), input.dtype)


def _with_indices(
    x: Tensor, name: str, whole: list[int], window: list[tuple[int, ...]], ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    k, s, p, d = window
    if x.ndim not in (len(k) + 1, len(k) + 2):
        raise ShapeError(f"{name} takes {len(k) + 2} axes, or {len(k) + 1} unbatched, but got the shape {x.shape}")
    counts = _counts(name, x, [gap * (size - 1) + 1 for size, gap in zip(k, d)], s, p, ceil_mode)
    axes = list(zip(counts, *window))
    for axis in whole:
        axes[axis] = 1, x.shape[axis], 1, 0, 1
    return locate_sliding(x, axes)


class _Pooling(Ranked):
    @overload
    def max_pool(
        self,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def max_pool(
        self,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any: ...
    def max_pool(
        self,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest value in each window, and if asked, its index. A dynamic `kernel_size` must cover its axis."""
        rank, name, whole = self.rank, f"max_pool{self.rank}d", list[int]()
        gaps = per_axis(dilation, rank, "dilation", 1)
        if max(gaps) == 1:
            whole, kernel_size, stride = _whole_axes(input, rank, kernel_size, stride, padding)
        window = [*_window(name, rank, kernel_size, stride, padding), gaps]
        if return_indices:
            return _with_indices(input, name, whole, window, ceil_mode)
        if input.dtype in (dtypes.int32, dtypes.int64):  # the layer takes floats, which would round these
            return _with_indices(input, name, whole, window, ceil_mode)[0]
        return _largest(amax(input, whole, True) if whole else input, name, rank, window, ceil_mode)

    def avg_pool(
        self,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window of floats. A dynamic `kernel_size` must cover its axis."""
        rank, name = self.rank, f"avg_pool{self.rank}d"
        whole, kernel_size, stride = _whole_axes(input, rank, kernel_size, stride, padding)
        input = (sum if divisor_override else mean)(input, whole, True) if whole else input
        window = _window(name, rank, kernel_size, stride, padding)
        k, s, p = ([(lead, *v) for lead, v in zip((1, 1, 0), window)]) if rank == 1 else window
        require_floats(name, input)

        def layer(x: Tensor) -> Tensor:
            counts, after = _counts(name, x, k, s, p, ceil_mode), _after(k, s, p, ceil_mode)
            # RTX divides by the whole window even when told not to, so any other divisor is applied afterwards.
            result = _pool(x, "AVERAGE", k, s, p, after, average_count_excludes_padding=False)
            if divisor_override:
                return result * (math.prod(k) / divisor_override)
            for axis, (size, span, step, margin, count) in enumerate(zip(x.shape[2:], k, s, p, counts), 2):
                counted = margin * count_include_pad  # torch never counts what a last window overhangs
                if ceil_mode or counted != margin:
                    starts = arange(count) * step - margin
                    covered = minimum(starts + span, size + counted) - maximum(starts, -counted)
                    result = result * cast(on_axis(span / covered, x, axis), x.dtype)
            return result

        return spatial(name, input, rank, layer)

    def adaptive_avg_pool(self, input: Tensor, output_size: OutputSize) -> Tensor:
        """The means of `output_size` windows that cover the spatial axes."""
        return adaptive(f"adaptive_avg_pool{self.rank}d", input, self.rank, output_size, False)

    @overload
    def adaptive_max_pool(
        self, input: Tensor, output_size: OutputSize, return_indices: Literal[False] = False
    ) -> Tensor: ...
    @overload
    def adaptive_max_pool(self, input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any: ...
    def adaptive_max_pool(self, input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """The largest values of `output_size` windows that cover the spatial axes, and if asked, their indices."""
        rank, name = self.rank, f"adaptive_max_pool{self.rank}d"
        if not return_indices:
            return adaptive(name, input, rank, output_size, True)
        pairs = zip(input.shape[-rank:], _wanted(name, input, rank, output_size))
        return locate(input, [_covering(size, count)[0] for size, count in pairs])


def _wanted(name: str, x: Tensor, rank: int, output_size: Any) -> list[Any]:
    wanted = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
    if x.ndim not in (rank + 1, rank + 2) or len(wanted) != rank:
        raise ShapeError(f"{name} to {output_size} doesn't fit a tensor of shape {x.shape}")
    wanted = [size if want is None else as_size(want) for size, want in zip(x.shape[-rank:], wanted)]
    if any(isinstance(want, int) and want < 1 for want in wanted):
        raise ArgumentError(f"{name}'s output_size must be positive, but got {output_size}")
    return wanted


def adaptive(name: str, x: Tensor, rank: int, output_size: Any, largest: bool) -> Tensor:
    wanted, first, sizes = _wanted(name, x, rank, output_size), x.ndim - rank, x.shape[-rank:]
    reduce = amax if largest else mean
    if all(same(want, 1) for want in wanted):
        return reduce(x, range(first, x.ndim), True)
    if all(isinstance(a, int) and isinstance(b, int) and a % b == 0 for a, b in zip(sizes, wanted)):
        kernel = [size // want for size, want in zip(sizes, wanted)]
        return Tensor(x.value) if max(kernel) == 1 else (_MAX if largest else _AVERAGE)[rank - 1](x, kernel)
    for axis, want in enumerate(wanted, first):
        if not same(want, x.shape[axis]):
            x = _uneven(x, axis, want, largest)
    return x


def _covering(size: Any, count: Any) -> tuple[Tensor, Tensor]:
    """Each window's places and weights. Window i covers floor(i * size / count) up to ceil((i + 1) * size / count)."""
    index = unsqueeze(arange(count), 1)
    starts, stops = index * size // count, ((index + 1) * size + (count - 1)) // count
    reach = starts + arange((size + (count - 1)) // count + 1)
    return clamp(reach, max=stops - 1), (reach < stops) / (stops - starts)  # a short window repeats its last element


def _uneven(x: Tensor, axis: int, count: Any, largest: bool) -> Tensor:
    if same(count, 1):
        return (amax if largest else mean)(x, axis, True)
    places, weights = _covering(x.shape[axis], count)
    if largest:
        return amax(take_along(x, axis, places), axis + 1)
    return sample_windows(x, axis, places, weights)


_RANKS = [_Pooling(rank) for rank in (1, 2, 3)]
_MAX = [ranked(pools.max_pool) for pools in _RANKS]
_AVERAGE = [needs_network(ranked(pools.avg_pool)) for pools in _RANKS]
max_pool1d, max_pool2d, max_pool3d = _MAX
avg_pool1d, avg_pool2d, avg_pool3d = _AVERAGE
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = [ranked(pools.adaptive_avg_pool) for pools in _RANKS]
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = [ranked(pools.adaptive_max_pool) for pools in _RANKS]
