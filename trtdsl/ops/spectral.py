"""The short-time Fourier transform, and its complex result as two real tensors."""

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from typing_extensions import Unpack

from ..core import dtypes
from ..errors import ArgumentError, MissingError, ShapeError, UnsupportedError
from ..graph import Size, Tensor
from ..graph.sizes import Sizes
from . import unary
from .base import choice, constant, differ, network_of, require_floats
from .casts import cast, exactly
from .creation import Ignored, arange, tensor
from .elementwise import where
from .gathering import take_along
from .linalg import product
from .padding import pad
from .public import checked
from .reductions import amax
from .shapes import cat, stack, unsqueeze

LONGEST = 8192  # the transform is a matrix of 12 * n_fft**2 bytes
_LEVELS = 1024  # TF32 holds every whole number up to this
_ADVICE = "TensorRT has no complex type, so take .abs(), .angle(), .real, .imag or td.view_as_real first"


def _refused(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"a complex tensor doesn't support {what}; {_ADVICE}")

    return refuse


class Complex:
    """What `stft` returns: a complex tensor as two float32 ones. It can be reshaped, indexed, scaled and made real."""

    __array_ufunc__ = None

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self.imag = real, imag

    def _each(self, function: Callable[[Tensor], Tensor]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    @property
    def shape(self) -> Size:
        """The size of each axis."""
        return self.real.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.real.ndim

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis."""
        return self.real.size(dim)

    def abs(self) -> Tensor:
        """The magnitudes."""
        return unary.sqrt(self.real * self.real + self.imag * self.imag)

    def angle(self) -> Tensor:
        """The phases, from -pi to pi."""
        return unary.atan2(self.imag, self.real)

    def reshape(self, *sizes: Sizes) -> "Complex":
        """The elements in a new shape."""
        return self._each(lambda x: x.reshape(*sizes))

    def transpose(self, dim0: int, dim1: int) -> "Complex":
        """The tensor with two axes swapped."""
        return self._each(lambda x: x.transpose(dim0, dim1))

    def permute(self, *order: Any) -> "Complex":
        """The tensor with its axes in the given order."""
        return self._each(lambda x: x.permute(*order))

    def squeeze(self, dim: int | None = None) -> "Complex":
        """The tensor without its axes of size 1, or without that one."""
        return self._each(lambda x: x.squeeze(dim))

    def unsqueeze(self, dim: int) -> "Complex":
        """The tensor with a new axis of size 1."""
        return self._each(lambda x: x.unsqueeze(dim))

    def __getitem__(self, key: Any) -> "Complex":
        return self._each(lambda x: x[key])

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Any:
        return map(Complex, self.real, self.imag)

    def __mul__(self, other: Any) -> "Complex":
        if isinstance(other, Complex | complex):
            _refused("* with a complex factor")()
        return self._each(lambda x: x * other)

    def __truediv__(self, other: Any) -> "Complex":
        if isinstance(other, Complex | complex):
            _refused("/ with a complex divisor")()
        return self._each(lambda x: x / other)

    view, __abs__, __rmul__ = reshape, abs, __mul__

    if not TYPE_CHECKING:  # or a checker would accept these
        __add__ = __radd__ = _refused("+")
        __sub__ = __rsub__ = __neg__ = _refused("-")
        __pow__ = __rpow__ = _refused("**")
        __matmul__ = __rmatmul__ = _refused("@")
        __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refused("comparisons")
        __rtruediv__, __setitem__ = _refused("being a divisor"), _refused("assignment")
        __array__ = __bool__ = _refused("this use")
        __hash__ = object.__hash__

        def __getattr__(self, name: str) -> NoReturn:
            raise MissingError(f"a complex tensor has no {name!r}; {_ADVICE}")


_real_abs = checked(unary.abs)


def abs(input: Tensor | Complex) -> Tensor:
    """The absolute value, or the magnitude of `stft`'s result."""
    return input.abs() if isinstance(input, Complex) else _real_abs(input)


def view_as_real(input: Complex) -> Tensor:
    """The real and imaginary parts of `stft`'s result, in a new last axis. Unlike torch, it copies them."""
    if not isinstance(input, Complex):
        raise ArgumentError(f"view_as_real takes the complex result of stft, but got {type(input).__name__}")
    return stack([input.real, input.imag], -1)


def hann_window(window_length: int, periodic: bool = True, *, dtype: Any = None, **options: Unpack[Ignored]) -> Tensor:
    """A raised cosine. A `periodic` one lacks the last point of the symmetric window that is one longer."""
    length = _whole("hann_window's window_length", window_length, 0)
    return tensor(np.hanning(length + 1)[:-1] if periodic and length > 1 else np.hanning(length), dtype, **options)


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a static whole number of at least {least}, but got {value!r}")
    return int(value)


def _transformed(frames: Tensor, n_fft: int, first: int, bins: int, gain: float) -> Complex:
    """The DFT of frames that hold the samples from `first` on, as matrix products.

    A GPU rounds their operands to TF32, which would bury whatever is 70 dB below a frame's peak. So each operand is
    split into a coarse part that TF32 holds exactly and a small rest, whose rounding then hardly counts.
    """
    peak = amax(unary.abs(frames), -1, True)
    peak = where(peak > 0, peak, 1.0)
    scaled = frames / peak * _LEVELS
    coarse = unary.round(scaled)
    parts, unit = cat([coarse, coarse, scaled - coarse], -1), peak * (gain / _LEVELS)
    turns = np.outer(np.arange(first, first + frames.shape[-1]), np.arange(bins)) % n_fft
    angles, results = np.arange(n_fft) * (2 * math.pi / n_fft), []
    for wave in np.cos(angles), -np.sin(angles):
        wave = wave.round(12) + 0.0  # exact zeros, or a real bin's angle could be -pi for pi
        rounded = np.rint(wave * _LEVELS) / _LEVELS
        basis = np.concatenate([table.astype(np.float32)[turns] for table in (rounded, wave - rounded, wave)])
        results.append((product(parts, constant(basis)) * unit).mT.clone())
    return Complex(*results)


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """The spectrum of each frame of real signals, as (batch, frequencies, frames). It is float32 in any network.

    With `return_complex=True` the result is a `Complex`, and with False a tensor that has the two parts as a last axis.
    """
    n_fft = _whole("stft's n_fft", n_fft, 1)
    hop = _whole("stft's hop_length", n_fft // 4 if hop_length is None else hop_length, 1)
    length = _whole("stft's win_length", n_fft if win_length is None else win_length, 1)
    if return_complex is None:
        raise ArgumentError("stft needs return_complex=True or False, as in PyTorch")
    if center and align_to_window is not None:
        raise ArgumentError("stft's align_to_window needs center=False")
    if n_fft > LONGEST:
        raise UnsupportedError(f"stft takes an n_fft of at most {LONGEST}, but got {n_fft}")
    require_floats("stft", input)
    if input.ndim not in (1, 2):
        raise ShapeError(f"stft takes a signal or a batch of them, but got a tensor of shape {input.shape}")
    if length > n_fft:
        raise ArgumentError(f"stft's win_length {length} can't be above its n_fft {n_fft}")
    if window is not None and (window.ndim != 1 or differ(window.shape[0], length)):
        raise ShapeError(f"stft needs a window of win_length={length} elements, but got the shape {window.shape}")
    x, first = exactly(network_of(window), input, dtypes.float32), (n_fft - length) // 2
    if center:
        choice("pad_mode", pad_mode, ("reflect", "constant", "replicate", "circular"))
        x = pad(x, [n_fft // 2] * 2, pad_mode)
    if isinstance(x.shape[-1], int) and x.shape[-1] < n_fft:
        raise ShapeError(f"stft's n_fft {n_fft} is too long for a signal of shape {input.shape}")
    span, start = (length, 0) if align_to_window else (n_fft, first)
    starts = exactly(network_of(x), arange((x.shape[-1] - span) // hop + 1) * hop)
    frames = take_along(x, x.ndim - 1, unsqueeze(starts, 1) + arange(start, start + length))
    frames = frames if window is None else frames * cast(window, dtypes.float32)
    bins = n_fft // 2 + 1 if onesided is None or onesided else n_fft
    result = _transformed(frames, n_fft, first, bins, n_fft**-0.5 if normalized else 1.0)
    return result if return_complex else view_as_real(result)
