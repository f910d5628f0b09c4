"""Layers with no parameters. Each keeps its constructor's arguments, and passes them to one function."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from typing_extensions import dataclass_transform

from ..graph import Tensor
from ..graph.sizes import Int, Sizes
from ..ops import activations, normalization, padding, pool_indices, pooling, resize, shapes
from ..ops.public import checked
from .arguments import constructor
from .module import Module

T = TypeVar("T")


class _Stateless(Module):
    _function: Callable[..., Tensor]
    _arguments: list[str]

    def forward(self, input: Tensor) -> Tensor:
        """Applies the layer to `input`."""
        return self._function(input, **{name: getattr(self, name) for name in self._arguments})


@dataclass_transform(eq_default=False)
def _layer(function: Callable[..., Tensor]) -> Callable[[type[T]], type[T]]:
    """Makes a class's fields the arguments of its constructor, and of `function`."""

    def decorate(cls: Any) -> Any:
        names = [field.name for field in fields(dataclass(eq=False, repr=False)(cls))]
        cls.__init__ = constructor()(cls.__init__)
        cls._function, cls._arguments = staticmethod(function), names
        cls.forward = checked(inspect.unwrap(cls.forward), cls.__name__)
        return cls

    return decorate


@dataclass(eq=False, repr=False)
class _InPlace(_Stateless):
    inplace: bool = False


@_layer(activations.relu)
class ReLU(_InPlace):
    """`max(x, 0)`."""


@_layer(activations.relu6)
class ReLU6(_InPlace):
    """`x` held between 0 and 6."""


@_layer(activations.selu)
class SELU(_InPlace):
    """`1.0507 * elu(x, 1.6733)`, the self-normalizing ELU."""


@_layer(activations.silu)
class SiLU(_InPlace):
    """`x * sigmoid(x)`."""


@_layer(activations.mish)
class Mish(_InPlace):
    """`x * tanh(softplus(x))`."""


@_layer(activations.hardsigmoid)
class Hardsigmoid(_InPlace):
    """`x / 6 + 0.5`, held between 0 and 1."""


@_layer(activations.hardswish)
class Hardswish(_InPlace):
    """`x * hardsigmoid(x)`."""


@_layer(activations.leaky_relu)
class LeakyReLU(_Stateless):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    negative_slope: float = 0.01
    inplace: bool = False


@_layer(activations.elu)
class ELU(_Stateless):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0
    inplace: bool = False


@_layer(activations.celu)
class CELU(_Stateless):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    alpha: float = 1.0
    inplace: bool = False


@_layer(activations.gelu)
class GELU(_Stateless):
    """`x` times the normal distribution's CDF at `x`. `approximate` is "none" or "tanh"."""

    approximate: str = "none"


@_layer(activations.glu)
class GLU(_Stateless):
    """The first half along `dim`, times the sigmoid of the second."""

    dim: int = -1


@_layer(activations.sigmoid)
class Sigmoid(_Stateless):
    """`1 / (1 + exp(-x))`."""


@_layer(activations.logsigmoid)
class LogSigmoid(_Stateless):
    """`log(sigmoid(x))`."""


@_layer(activations.tanh)
class Tanh(_Stateless):
    """The hyperbolic tangent."""


@_layer(activations.tanhshrink)
class Tanhshrink(_Stateless):
    """`x - tanh(x)`."""


@_layer(activations.softsign)
class Softsign(_Stateless):
    """`x / (1 + abs(x))`."""


@_layer(activations.hardtanh)
class Hardtanh(_Stateless):
    """`x` held between `min_val` and `max_val`."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


@_layer(activations.hardshrink)
class Hardshrink(_Stateless):
    """`x` where `abs(x) > lambd`, and 0 elsewhere."""

    lambd: float = 0.5


@_layer(activations.softshrink)
class Softshrink(_Stateless):
    """`x` moved towards 0 by up to `lambd`."""

    lambd: float = 0.5


@_layer(activations.softplus)
class Softplus(_Stateless):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""

    beta: float = 1.0
    threshold: float = 20.0


@_layer(activations.threshold)
class Threshold(_Stateless):
    """`value` where `x <= threshold`, and `x` elsewhere."""

    threshold: float
    value: float
    inplace: bool = False


@_layer(activations.softmax)
class Softmax(_Stateless):
    """`exp(x)`, scaled to sum to 1 along `dim`."""

    dim: int | None = None


@_layer(activations.softmin)
class Softmin(_Stateless):
    """The softmax of `-x` along `dim`."""

    dim: int | None = None


@_layer(activations.log_softmax)
class LogSoftmax(_Stateless):
    """The logarithm of the softmax along `dim`."""

    dim: int | None = None


@_layer(lambda input: activations.softmax(input, -3))
class Softmax2d(_Stateless):
    """The softmax over an image's channels."""


@dataclass(eq=False, repr=False)
class _MaxPool(_Stateless):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


@_layer(pooling.max_pool1d)
class MaxPool1d(_MaxPool):
    """The largest value in each window of a sequence, and if asked, the indices."""


@_layer(pooling.max_pool2d)
class MaxPool2d(_MaxPool):
    """The largest value in each window of an image, and if asked, the indices."""


@_layer(pooling.max_pool3d)
class MaxPool3d(_MaxPool):
    """The largest value in each window of a volume, and if asked, the indices."""


@dataclass(eq=False, repr=False)
class _MaxUnpool(_Stateless):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def forward(self, input: Tensor, indices: Tensor, output_size: Sizes | None = None) -> Tensor:  # type: ignore[override]
        """Puts `input` at `indices`. `output_size` chooses among the sizes that pool to that of `input`."""
        return self._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


@_layer(pool_indices.max_unpool1d)
class MaxUnpool1d(_MaxUnpool):
    """A sequence of zeros, with values at the indices that `MaxPool1d` gave."""


@_layer(pool_indices.max_unpool2d)
class MaxUnpool2d(_MaxUnpool):
    """An image of zeros, with values at the indices that `MaxPool2d` gave."""


@_layer(pool_indices.max_unpool3d)
class MaxUnpool3d(_MaxUnpool):
    """A volume of zeros, with values at the indices that `MaxPool3d` gave."""


@dataclass(eq=False, repr=False)
class _AvgPool(_Stateless):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


@_layer(pooling.avg_pool1d)
class AvgPool1d(_AvgPool):
    """The mean of each window of a sequence of floats."""


@_layer(pooling.avg_pool2d)
class AvgPool2d(_AvgPool):
    """The mean of each window of an image of floats."""

    divisor_override: int | None = None


@_layer(pooling.avg_pool3d)
class AvgPool3d(_AvgPool):
    """The mean of each window of a volume of floats."""

    divisor_override: int | None = None


@dataclass(eq=False, repr=False)
class _AdaptiveAvgPool(_Stateless):
    output_size: pooling.OutputSize


@_layer(pooling.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover a sequence."""


@_layer(pooling.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover an image."""


@_layer(pooling.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover a volume."""


@dataclass(eq=False, repr=False)
class _AdaptiveMaxPool(_Stateless):
    output_size: pooling.OutputSize
    return_indices: bool = False


@_layer(pooling.adaptive_max_pool1d)
class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover a sequence, and if asked, the indices."""


@_layer(pooling.adaptive_max_pool2d)
class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover an image, and if asked, the indices."""


@_layer(pooling.adaptive_max_pool3d)
class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover a volume, and if asked, the indices."""


@_layer(resize.interpolate)
class Upsample(_Stateless):
    """Resamples the spatial axes to `size`, or by `scale_factor`, with `F.interpolate`."""

    size: Sizes | None = None
    scale_factor: resize.Scales | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class UpsamplingNearest2d(Upsample):
    """`Upsample` that takes the nearest pixel."""

    @constructor()
    def __init__(self, size: Sizes | None = None, scale_factor: resize.Scales | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample`, with `align_corners=True`."""

    @constructor()
    def __init__(self, size: Sizes | None = None, scale_factor: resize.Scales | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


@_layer(padding.pixel_shuffle)
class PixelShuffle(_Stateless):
    """Moves channels into space: (C * r * r, H, W) becomes (C, H * r, W * r)."""

    upscale_factor: int


@_layer(padding.pixel_unshuffle)
class PixelUnshuffle(_Stateless):
    """Moves space into channels: (C, H * r, W * r) becomes (C * r * r, H, W)."""

    downscale_factor: int


@_layer(padding.channel_shuffle)
class ChannelShuffle(_Stateless):
    """Interleaves the channels of `groups` equal groups."""

    groups: int


@_layer(padding.unfold)
class Unfold(_Stateless):
    """Each window of an image as a column: (N, C * kernel height * kernel width, windows)."""

    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


@_layer(padding.fold)
class Fold(_Stateless):
    """An image of `output_size` from columns such as `Unfold` gives. Where windows overlap, they add up."""

    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


@_layer(normalization.local_response_norm)
class LocalResponseNorm(_Stateless):
    """Divides by `(k + alpha * m) ** beta`, where m is the mean square over `size` neighbouring channels."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0


@_layer(shapes.flatten)
class Flatten(_Stateless):
    """Merges the axes from `start_dim` to `end_dim` into one."""

    start_dim: int = 1
    end_dim: int = -1


@_layer(lambda input, dim, unflattened_size: shapes.unflatten(input, dim, unflattened_size))
class Unflatten(_Stateless):
    """Splits the axis `dim` into axes of `unflattened_size`."""

    dim: int
    unflattened_size: Sequence[Int]


class Identity(Module):
    """Returns its input. The constructor takes any arguments, and ignores them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        """Returns `input`."""
        return input


class Dropout(Identity):
    """Returns its input, as dropout does in eval mode."""

    @constructor()
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        """Returns `input`."""
        return input


class Dropout1d(Dropout):
    """Returns its input, as dropout of a sequence's channels does in eval mode."""


class Dropout2d(Dropout):
    """Returns its input, as dropout of an image's channels does in eval mode."""


class Dropout3d(Dropout):
    """Returns its input, as dropout of a volume's channels does in eval mode."""
