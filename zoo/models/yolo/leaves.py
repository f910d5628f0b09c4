"""torch.nn's layers, made from what a checkpoint records of them."""

import functools
import inspect
from typing import Any

from trtdsl import nn

CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
# These don't keep their constructor's arguments as attributes.
_UNRECORDED = "Module", "Parameter", "Transformer", "RNN", "LSTM", "GRU"


def torch_layer(package: str, kind: str) -> type[nn.Module] | None:
    """Our layer for one of torch.nn's."""
    if not package.startswith("torch.nn.modules."):
        return None
    cls = nn.Linear if kind == "NonDynamicallyQuantizableLinear" else vars(nn).get(kind)
    return cls if cls in CONTAINERS or not kind.startswith(_UNRECORDED) else None


def is_leaf(cls: type[nn.Module]) -> bool:
    return vars(nn).get(cls.__name__) is cls and cls not in CONTAINERS


@functools.cache
def _parameters(cls: type[nn.Module]) -> list[str]:
    return list(inspect.signature(cls).parameters)


def make_leaf(cls: Any, saved: Any) -> nn.Module:
    """An unloaded layer. An argument that an older torch didn't record keeps its default."""
    tensors = {name.removesuffix("_orig") for name in saved.tensors}  # as pruning names them
    recorded = saved.attributes | {"bias": bool(tensors & {"bias", "in_proj_bias"}), "add_bias_kv": "bias_k" in tensors}
    return cls(**{name: recorded[name] for name in _parameters(cls) if name in recorded})
