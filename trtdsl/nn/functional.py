"""Functions with `torch.nn.functional`'s names and arguments. It is also `trtdsl.functional`."""

# ruff: noqa: I001  (it would give each imported name a line)
from typing import TYPE_CHECKING

from ..errors import missing_from
from ..ops.activations import (
    celu, dropout, elu, gelu, glu, hardshrink, hardsigmoid, hardswish, hardtanh, leaky_relu, log_softmax, logsigmoid,
    mish, prelu, relu, relu6, selu, sigmoid, silu, softmax, softmin, softplus, softshrink, softsign, tanh, tanhshrink,
    threshold,
)  # fmt: skip
from ..ops.attention import scaled_dot_product_attention
from ..ops.convolution import conv1d, conv2d, conv3d
from ..ops.creation import one_hot
from ..ops.deconvolution import conv_transpose1d, conv_transpose2d, conv_transpose3d
from ..ops.gathering import embedding
from ..ops.linalg import linear
from ..ops.normalization import (
    batch_norm, cosine_similarity, group_norm, instance_norm, layer_norm, local_response_norm, normalize, rms_norm,
)  # fmt: skip
from ..ops.padding import channel_shuffle, fold, pad, pixel_shuffle, pixel_unshuffle, unfold
from ..ops.pool_indices import max_unpool1d, max_unpool2d, max_unpool3d
from ..ops.pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d, adaptive_max_pool2d,
    adaptive_max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d,
)  # fmt: skip
from ..ops.public import publish as _publish
from ..ops.resize import affine_grid, grid_sample, interpolate

dropout1d = dropout2d = dropout3d = dropout

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "affine_grid", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "celu",
    "channel_shuffle", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "cosine_similarity", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "embedding", "fold", "gelu", "glu",
    "grid_sample", "group_norm", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "instance_norm", "interpolate",
    "layer_norm", "leaky_relu", "linear", "local_response_norm", "log_softmax", "logsigmoid", "max_pool1d",
    "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d", "mish", "normalize", "one_hot", "pad",
    "pixel_shuffle", "pixel_unshuffle", "prelu", "relu", "relu6", "rms_norm", "scaled_dot_product_attention", "selu",
    "sigmoid", "silu", "softmax", "softmin", "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold",
    "unfold",
]  # fmt: skip
_publish(globals(), __all__)

if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
