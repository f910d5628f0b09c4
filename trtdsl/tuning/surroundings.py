"""A rewrite's site with the layers around it, as a small network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import layers
from ..backend.datatypes import from_trt
from ..core.signature import Input
from ..errors import UnsupportedError
from ..graph import Node, Tensor, Trace, View
from ..graph.excerpt import copy_between
from ..passes.reading import is_16_bit
from ..passes.rewrites import Choice
from . import bench

_ENDS = ("CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY")
_REACH = 10  # layers from a site, in each direction
_OWN = ("name", "metadata", "kernel", "bias")  # attributes in which equal sites differ


class Surroundings:
    """A site's layers with those around them, as far as the nearest products, since a form's cost shows at its ends."""

    def __init__(self, view: View, nodes: Sequence[Node]) -> None:
        data, inside = view.data_nodes() & view.live, set(nodes)
        for neighbours in (
            lambda node: map(view.makers.get, node.reads),
            lambda node: (reader for raw in node.outputs for reader in view.live_readers(raw)),
        ):
            edge = set(nodes)
            for _ in range(_REACH):
                found = {each for node in edge for each in neighbours(node) if each in data and not each.call} - inside
                inside |= found
                edge = {node for node in found if node.kind not in _ENDS}
        self._view, self._nodes = view, [node for node in view.ordered() if node in inside]
        reads = (raw for node in self._nodes for raw in node.reads if view.makers.get(raw) not in inside)
        self._given = list(dict.fromkeys(raw for raw in reads if raw.is_network_input or view.makers[raw] in data))
        results = (raw for node in self._nodes for raw in node.outputs)
        self._wanted = [raw for raw in results if raw.is_network_output or not inside >= set(view.live_readers(raw))]
        asked = (node.inputs[0] for node in view.live if node.kind == "SHAPE")
        tensors = [*self._given, *self._wanted, *asked]
        self._shapes = dict(zip(tensors, view.graph.shapes_at(tensors) or ()))
        if not self._shapes:
            raise UnsupportedError("the network is invalid at its opt sizes")

    def recipe(self) -> list[Any]:
        """It is equal for sites that differ only in their weights."""
        found: list[Any] = [[(raw.dtype, self._shapes[raw]) for raw in side] for side in (self._given, self._wanted)]
        places = {raw: place for place, raw in enumerate([*self._given, *(node.outputs[0] for node in self._nodes)])}
        for node in self._nodes:
            settings = layers.settings(node.layer).items()
            found += [
                (name, value) for name, value in settings if name not in _OWN and not isinstance(value, np.ndarray)
            ]
            found.append([places.get(raw, tuple(raw.shape)) for raw in node.reads])
        return found

    def _suffix(self, raw: Any) -> str:
        """Between convolutions a tensor lies channels-last, so that is how it comes and goes here."""
        shape, neighbours = self._shapes[raw], [self._view.makers.get(raw), *self._view.live_readers(raw)]
        is_picture = len(shape) == 4 and shape[1] % 8 == 0 and is_16_bit(raw)
        return layers.CHANNELS_LAST * (is_picture and any(node and node.kind == "CONVOLUTION" for node in neighbours))

    def network(self, rewrites: Choice) -> Trace:
        def emit(inputs: list[Tensor]) -> list[Tensor]:
            given, shape = dict(zip(self._given, inputs)), self._shapes.__getitem__
            return copy_between(self._view, given, self._wanted, inputs[0].network, shape)

        if not self._given:
            raise UnsupportedError("these layers read only constants")
        inputs = [
            Input(f"x{n}{self._suffix(raw)}", self._shapes[raw], from_trt(raw.dtype))
            for n, raw in enumerate(self._given)
        ]
        names = [f"y{n}{self._suffix(raw)}" for n, raw in enumerate(self._wanted)]
        return bench.small_network(inputs, names, emit, rewrites)
