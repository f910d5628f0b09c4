"""Folding a BatchNorm into the convolution before it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..graph import Tensor, Value
from .conv_layer import Store


@dataclass
class Producer:
    """The layer that a value comes straight out of, with its float32 weights."""

    weight: np.ndarray  # output channels first
    bias: np.ndarray  # may be empty
    store: Store  # replaces the layer's weights
    again: Callable[[], Tensor]  # emits the layer once more, as it first was


def fold(x: Tensor, scale: np.ndarray, shift: np.ndarray) -> Tensor | None:
    """`x * scale + shift` over the channels, by changing the weights that made `x`. None if that can't be done."""
    value = x.value
    producer = value.producer
    if producer is None or value.used:
        return None
    weight = producer.weight * scale.astype(np.float32).reshape(-1, *[1] * (producer.weight.ndim - 1))
    producer.store(weight, (shift + producer.bias * scale if producer.bias.size else shift).astype(np.float32))
    folded = Value.traced(x.network, value.raw)
    folded.used = True  # one fold is enough, and this spares us keeping the folded float32 weights
    folded.producer = producer
    # Whoever still wants the unfolded value gets a layer of its own.
    value.producer, value.emit = None, lambda: producer.again().raw
    return Tensor(folded)
