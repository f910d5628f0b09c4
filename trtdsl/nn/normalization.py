"""Normalization layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..ops import normalization
from ..ops.public import checked
from .arguments import constructor
from .module import Module
from .parameter import Buffer, placeholder, weight


class _BatchNorm(Module):
    _ranks: tuple[int, ...]

    @constructor("dtype")
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = weight(num_features, fill=1) if affine else None
        self.bias = weight(num_features) if affine and bias else None
        self.running_mean = Buffer(placeholder(num_features)) if track_running_stats else None
        self.running_var = Buffer(placeholder(num_features, fill=1)) if track_running_stats else None
        self.num_batches_tracked = Buffer(np.int64(0)) if track_running_stats else None

    def _check(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{type(self).__name__.lower()} takes {ranks} axes, but got a tensor of shape {input.shape}"
            )

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Normalizes by the running statistics, or by the batch's if it keeps none. It updates nothing."""
        self._check(input)
        statistics = self.running_mean, self.running_var
        return normalization.batch_norm(input, *statistics, self.weight, self.bias, statistics[0] is None, eps=self.eps)


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of (N, C) or (N, C, L), as in eval mode."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalizes each channel of (N, C, H, W), as in eval mode."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalizes each channel of (N, C, D, H, W), as in eval mode."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """In eval mode it is a BatchNorm of any rank."""

    _ranks = (2, 3, 4, 5)

    @constructor("dtype")
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias)


class _InstanceNorm(_BatchNorm):
    @constructor("dtype")
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias)

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Normalizes by each sample's statistics, or by the running ones if it keeps them."""
        self._check(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input[None])[0]
        mean, var = self.running_mean, self.running_var
        return normalization.instance_norm(input, mean, var, self.weight, self.bias, mean is None, eps=self.eps)


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sequence in (N, C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalizes each channel of each image in (N, C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalizes each channel of each volume in (N, C, D, H, W)."""

    _ranks = (4, 5)


class GroupNorm(Module):
    """Normalizes each of `num_groups` groups of channels in each sample."""

    @constructor("dtype")
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"{num_channels} channels don't split into num_groups={num_groups}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.weight = weight(num_channels, fill=1) if affine else None
        self.bias = weight(num_channels) if affine and bias else None

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Normalizes `input` of shape (N, C, ...), then scales and shifts each channel."""
        return normalization.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _as_shape(shape: Any) -> tuple[int, ...]:
    return (int(shape),) if np.ndim(shape) == 0 else tuple(shape)


class LayerNorm(Module):
    """Normalizes to mean 0 and variance 1 over the last axes, whose sizes are `normalized_shape`."""

    @constructor("dtype")
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = _as_shape(normalized_shape), eps, elementwise_affine
        self.weight = weight(*self.normalized_shape, fill=1) if elementwise_affine else None
        self.bias = weight(*self.normalized_shape) if elementwise_affine and bias else None

    @checked
    def forward(self, input: Tensor) -> Tensor:
        """Normalizes `input`, then scales and shifts each element."""
        return normalization.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, whose sizes are `normalized_shape`."""

    @constructor("dtype")
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = _as_shape(normalized_shape), eps, elementwise_affine
        self.weight = weight(*self.normalized_shape, fill=1) if elementwise_affine else None

    @checked
    def forward(self, x: Tensor) -> Tensor:
        """Normalizes `x`, then scales each element."""
        return normalization.rms_norm(x, self.normalized_shape, self.weight, self.eps)
