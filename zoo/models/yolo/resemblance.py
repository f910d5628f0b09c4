"""Whether a checkpoint describes exactly a stock detector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdsl import Tensor, nn

from . import attention, convolutions, heads, stages, stock
from .described import DescribedYOLO
from .leaves import is_leaf

# For each stock class, the described class that computes the same, and the attributes with which it does.
_COUNTERPARTS: dict[type, tuple[type, dict[str, Any]]] = {
    stock.Conv: (convolutions.Conv, {}),
    stock.Bottleneck: (stages.Bottleneck, {}),
    stock.CrossStage: (stages.C3, {}),
    stock.Stage: (stages.C2f, {}),
    stock.PoolingPyramid: (stages.SPPF, {"n": 3, "add": False}),
    stock.Attention: (attention.Attention, {"key_dim": 32, "head_dim": 64, "scale": 32**-0.5}),
    stock.AttentionBlock: (attention.PSABlock, {"add": True}),
    stock.AttentionStage: (attention.C2PSA, {}),
    stock.Head: (heads.Detect, {"strides": [8, 16, 32], "xyxy": False}),
    nn.ModuleDict: (heads.DFL, {}),
}


def stock_options(state: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    """The version, scale and class count of the only stock detector that these keys could be."""
    options = stock.options_in(state)
    for version, head in ("v8", 22), ("11", 23):
        if "scale" in options and any(f".{key}".endswith(f".model.{head}.dfl.conv.weight") for key in state):
            return {"version": version, **options}
    return None


def is_stock(described: DescribedYOLO, model: stock.YOLO) -> bool:
    """Whether the two have the same layers, wired alike."""
    last = len(model.model) - 1
    laterals = {last - 11: 6, last - 8: 4, last - 5: last - 10, last - 2: last - 13}
    wiring = [[-1, laterals[index]] if index in laterals else -1 for index in range(last)]
    if list(described.sources) != [*wiring, [last - 7, last - 4, last - 1]]:
        return False
    return all(
        type(theirs) is convolutions.Concat and theirs.d == 1 if index in laterals else _same(ours, theirs)
        for index, (ours, theirs) in enumerate(zip(model.model, described.model))
    )


def _settings(leaf: nn.Module) -> dict[str, Any]:
    """What decides a layer's result, but for its weights' values."""
    found = {name: value for name, value in vars(leaf).items() if name not in ("inplace", "momentum")}
    return {name: tuple(value.shape) if isinstance(value, Tensor) else value for name, value in found.items()}


def _same(ours: Any, theirs: Any) -> bool:
    cls: Any
    cls, attributes = _COUNTERPARTS.get(type(ours), (type(ours), {}))
    if theirs.__class__ != cls or any(getattr(theirs, name) != value for name, value in attributes.items()):
        return False
    if is_leaf(cls):
        return _settings(ours) == _settings(theirs)
    if isinstance(ours, stock.Bottleneck) and ours.skip != theirs.add:
        return False
    children = dict(ours._modules) | ({"m": nn.MaxPool2d(5, 1, 2)} if type(ours) is stock.PoolingPyramid else {})
    others = theirs._modules
    return children.keys() == others.keys() and all(_same(child, others[name]) for name, child in children.items())
