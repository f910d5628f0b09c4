"""Layers with no parameters. Each keeps its constructor's arguments, and passes them to one function."""

import inspect
from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ..graph import Tensor
from ..ops import activations, normalization, padding, pooling, resize, shapes
from ..ops.base import bind
from ..ops.public import checked
from .module import Module

_REQUIRED = inspect.Parameter.empty


def _layer(name: str, function: Callable[..., Tensor], arguments: str | None = None, /, **defaults: Any) -> Any:
    """A Module class whose constructor takes `arguments`, by default all of the function's after the input."""
    known = inspect.signature(function).parameters
    names = list(known)[1:] if arguments is None else arguments.split()
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    values = {n: defaults[n] if n in defaults else known[n].default for n in names}
    signature = inspect.Signature(
        [inspect.Parameter(n, kind, default=v) for n, v in {"self": _REQUIRED, **values}.items()]
    )
    refused = [n for n in getattr(function, "refused", ()) if n in names]

    def __init__(self: Module, *args: Any, **kwargs: Any) -> None:
        bound = bind(name, signature, (self, *args), kwargs)
        bound.apply_defaults()
        for argument in names:
            setattr(self, argument, bound.arguments[argument])
        for argument in refused:
            if bound.arguments[argument] != values[argument]:
                raise UnsupportedError(f"{name} doesn't support {argument}={bound.arguments[argument]!r}")

    def forward(self: Module, input: Tensor) -> Tensor:
        return function(input, **{argument: getattr(self, argument) for argument in names})

    __init__.__dict__.update(__signature__=signature, refused=tuple(refused))
    body = {
        "__init__": __init__,
        "forward": checked(forward, name),
        "__doc__": f"As `torch.nn.{name}`.",
        "__module__": __name__,
    }
    return type(name, (Module,), body)


ReLU = _layer("ReLU", activations.relu)
ReLU6 = _layer("ReLU6", activations.relu6)
LeakyReLU = _layer("LeakyReLU", activations.leaky_relu)
ELU = _layer("ELU", activations.elu)
CELU = _layer("CELU", activations.celu)
SELU = _layer("SELU", activations.selu)
GELU = _layer("GELU", activations.gelu)
GLU = _layer("GLU", activations.glu)
SiLU = _layer("SiLU", activations.silu)
Mish = _layer("Mish", activations.mish)
Sigmoid = _layer("Sigmoid", activations.sigmoid)
Tanh = _layer("Tanh", activations.tanh)
Hardtanh = _layer("Hardtanh", activations.hardtanh)
Hardsigmoid = _layer("Hardsigmoid", activations.hardsigmoid)
Hardswish = _layer("Hardswish", activations.hardswish)
Hardshrink = _layer("Hardshrink", activations.hardshrink)
Softshrink = _layer("Softshrink", activations.softshrink)
Tanhshrink = _layer("Tanhshrink", activations.tanhshrink)
Softplus = _layer("Softplus", activations.softplus)
Softsign = _layer("Softsign", activations.softsign)
LogSigmoid = _layer("LogSigmoid", activations.logsigmoid)
Threshold = _layer("Threshold", activations.threshold)
Softmax = _layer("Softmax", activations.softmax, "dim")
Softmin = _layer("Softmin", activations.softmin, "dim")
LogSoftmax = _layer("LogSoftmax", activations.log_softmax, "dim")

_MAX_POOL = "kernel_size stride padding dilation return_indices ceil_mode"
MaxPool1d = _layer("MaxPool1d", pooling.max_pool1d, _MAX_POOL)
MaxPool2d = _layer("MaxPool2d", pooling.max_pool2d, _MAX_POOL)
MaxPool3d = _layer("MaxPool3d", pooling.max_pool3d, _MAX_POOL)
AvgPool1d = _layer("AvgPool1d", pooling.avg_pool1d, "kernel_size stride padding ceil_mode count_include_pad")
AvgPool2d = _layer("AvgPool2d", pooling.avg_pool2d)
AvgPool3d = _layer("AvgPool3d", pooling.avg_pool3d)
AdaptiveAvgPool1d = _layer("AdaptiveAvgPool1d", pooling.adaptive_avg_pool1d)
AdaptiveAvgPool2d = _layer("AdaptiveAvgPool2d", pooling.adaptive_avg_pool2d)
AdaptiveAvgPool3d = _layer("AdaptiveAvgPool3d", pooling.adaptive_avg_pool3d)
AdaptiveMaxPool1d = _layer("AdaptiveMaxPool1d", pooling.adaptive_max_pool1d)
AdaptiveMaxPool2d = _layer("AdaptiveMaxPool2d", pooling.adaptive_max_pool2d)
AdaptiveMaxPool3d = _layer("AdaptiveMaxPool3d", pooling.adaptive_max_pool3d)

Upsample = _layer("Upsample", resize.interpolate, "size scale_factor mode align_corners recompute_scale_factor")
PixelShuffle = _layer("PixelShuffle", padding.pixel_shuffle)
PixelUnshuffle = _layer("PixelUnshuffle", padding.pixel_unshuffle)
ChannelShuffle = _layer("ChannelShuffle", padding.channel_shuffle)
Unfold = _layer("Unfold", padding.unfold)
LocalResponseNorm = _layer("LocalResponseNorm", normalization.local_response_norm)
Flatten = _layer("Flatten", shapes.flatten, start_dim=1)


class Unflatten(Module):
    def __init__(self, dim: int, unflattened_size: Any) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    @checked
    def forward(self, input: Tensor) -> Tensor:
        return shapes.unflatten(input, self.dim, self.unflattened_size)


class Softmax2d(Module):
    @checked
    def forward(self, input: Tensor) -> Tensor:
        return activations.softmax(input, -3)


class UpsamplingNearest2d(Upsample):  # type: ignore[misc, valid-type]
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):  # type: ignore[misc, valid-type]
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Dropout(Identity):
    """Returns its input, as dropout does in eval mode."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = p, inplace


class Dropout1d(Dropout): ...


class Dropout2d(Dropout): ...


class Dropout3d(Dropout): ...
