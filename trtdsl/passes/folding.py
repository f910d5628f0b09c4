"""Folding each BatchNorm into the convolution before it."""

import numpy as np

from ..graph import Value, View
from ..ops.convolution import Convolution
from ..ops.normalization import BatchNorm


def fold_batch_norms(view: View) -> dict[Value, Value]:
    """Folds where nothing else needs the convolution's result. Returns those results, each with its BatchNorm's."""
    operations, folds = list(view.graph.operations), {}
    convolutions = {op.output: op for op in operations if isinstance(op, Convolution) and op.is_batched}
    for norm in (op for op in operations if isinstance(op, BatchNorm)):
        conv = convolutions.get(norm.inputs[0])
        if conv is None or view.makers[norm.output.raw] not in view.live:
            continue
        unfolded = conv.output.raw
        if not view.is_private([view.makers[unfolded], *view.chain(unfolded, norm.output.raw)], ignoring="SHAPE"):
            continue
        conv.weight = conv.weight * norm.scale.astype(np.float32).reshape(-1, *[1] * (conv.weight.ndim - 1))
        conv.bias = (norm.shift + conv.bias * norm.scale if conv.bias.size else norm.shift).astype(np.float32)
        folded = view.replace(norm.output.raw, conv.again, view.makers[unfolded].origin)
        view.redirect([node for node in view.readers[unfolded] if node.kind == "SHAPE"], unfolded, folded)
        folds[conv.output], conv.output = norm.output, norm.output
    return folds
