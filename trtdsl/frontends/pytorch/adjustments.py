"""Arguments that some of torch's modules need changed, since they check what a stand-in can't show."""

import inspect
from typing import Any

import torch

from ...core import dtypes
from ...ops.casts import convert
from .stand_ins import StandIn

# These find out whether a mask is causal from its values, unless they are told. False means that the mask is used.
_CAUSAL_FLAGS = {torch.nn.TransformerEncoder.forward: "is_causal", torch.nn.TransformerDecoder.forward: "tgt_is_causal"}


def adjusted(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if flag := _CAUSAL_FLAGS.get(type(module).forward):
        call = inspect.signature(module.forward).bind(*args, **kwargs)
        call.arguments[flag] = bool(call.arguments.get(flag))
        return call.args, call.kwargs
    if isinstance(module, torch.nn.RNNBase) and args and isinstance(args[0], StandIn) and args[0].is_floating_point():
        # It insists on its weights' type. The conversion is undone before any layer is emitted for it.
        dtype = dtypes.as_dtype(next(module.parameters()).dtype)
        return (StandIn(convert(args[0].tensor, dtype)), *args[1:]), kwargs
    return args, kwargs
