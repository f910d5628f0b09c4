"""Layers that compute each element on its own."""

import torch
import torch.nn.functional as F

from .layer import Layer, Rule, choose, torch_dtype

_ACTIVATIONS: dict[str, Rule] = {
    "RELU": lambda x, alpha, beta: x.relu(),
    "SIGMOID": lambda x, alpha, beta: x.sigmoid(),
    "TANH": lambda x, alpha, beta: x.tanh(),
    "LEAKY_RELU": lambda x, alpha, beta: F.leaky_relu(x, alpha),
    "ELU": lambda x, alpha, beta: F.elu(x, alpha),
    "SELU": lambda x, alpha, beta: beta * F.elu(x, alpha),
    "SOFTSIGN": lambda x, alpha, beta: F.softsign(x),
    "SOFTPLUS": lambda x, alpha, beta: alpha * F.softplus(beta * x),
    "CLIP": lambda x, alpha, beta: x.clamp(max=beta).clamp(min=alpha),
    "HARD_SIGMOID": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "THRESHOLDED_RELU": lambda x, alpha, beta: F.threshold(x, alpha, 0),
    "GELU_ERF": lambda x, alpha, beta: F.gelu(x),
    "GELU_TANH": lambda x, alpha, beta: F.gelu(x, approximate="tanh"),
}

_SAME_NAME = "EXP LOG SQRT ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR ERF SIGN ROUND"
_UNARY: dict[str, Rule] = {name: getattr(torch, name.lower()) for name in _SAME_NAME.split()} | {
    "RECIP": torch.reciprocal,
    "NOT": torch.logical_not,
    "ISINF": torch.isinf,
    "ISNAN": torch.isnan,
}

_BINARY: dict[str, Rule] = {
    "SUM": torch.add,
    "PROD": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "SUB": torch.sub,
    "DIV": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "POW": torch.pow,
    "FLOOR_DIV": lambda a, b: (a / b).floor() if a.is_floating_point() else torch.floor_divide(a, b),
    "AND": torch.logical_and,
    "OR": torch.logical_or,
    "XOR": torch.logical_xor,
    "EQUAL": torch.eq,
    "GREATER": torch.gt,
    "LESS": torch.lt,
}


def scale(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    shape = [1] * x.ndim
    if layer.mode.name != "UNIFORM":
        axis = layer.channel_axis
        end = axis + 1 if layer.mode.name == "CHANNEL" else x.ndim
        shape[axis:end] = x.shape[axis:end]
    for attribute, apply in (("scale", torch.mul), ("shift", torch.add), ("power", torch.pow)):
        if (weights := layer.operand(attribute)) is not None:
            x = apply(x, weights.reshape(shape))
    return x


def cast(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    """Every result is converted to its tensor's type, so all that is left is for FP8 to saturate."""
    dtype = torch_dtype(layer.get_output(0))
    return x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max) if dtype == torch.float8_e4m3fn else x


RULES: dict[str, Rule] = {
    "ACTIVATION": lambda layer, x: choose(_ACTIVATIONS, layer.type)(x, layer.alpha, layer.beta),
    "UNARY": lambda layer, x: choose(_UNARY, layer.op)(x),
    "ELEMENTWISE": lambda layer, a, b: choose(_BINARY, layer.op)(a, b),
    "PARAMETRIC_RELU": lambda layer, x, slopes: torch.where(x >= 0, x, x * slopes),
    "SELECT": lambda layer, condition, a, b: torch.where(condition, a, b),
    "SCALE": scale,
    "IDENTITY": cast,
    "CAST": cast,
}
