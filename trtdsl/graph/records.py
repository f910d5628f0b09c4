"""What a graph keeps beside its layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..backend.layers import CHANNELS_LAST
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import Location
from ..plugins.kernel import Kernel
from .value import Value


class Scope(NamedTuple):
    """The module whose layers are being emitted."""

    path: str = ""
    label: str = ""  # as errors show it: "layer1.0.conv1 (Conv2d)"
    precision: str = ""  # empty where the layers bring their own types, as an ONNX file's do
    dtype: DType = dtypes.float32  # the precision's float type


class Origin(NamedTuple):
    """Where a layer came from. One that a pass emits has the origin of the layer that it replaces."""

    scope: Scope
    location: Location
    position: int  # its place in the order of the model's own code
    by_hand: bool = False  # it is the user's own `add_*` call, which no pass changes


@dataclass(eq=False)
class Operation:
    """A mark on the layers that make up one operation, for the passes that treat them as a whole."""

    inputs: Sequence[Value]
    output: Value


@dataclass(eq=False)
class NodeCall:
    """One call of a custom node. Where TensorRT has no plugins, its outputs are extra network inputs."""

    kernel: Kernel
    inputs: list[Any]
    outputs: list[Any]
    reference: Callable[..., Any]
    origin: Origin
    independent_rows: bool = False  # as its class declares
    refusal: str | None = None  # why it can only be simulated

    @property
    def input_names(self) -> list[str]:
        """Under which the pieces before it give them."""
        suffixes = (CHANNELS_LAST * self.kernel.is_channels_last(port) for port in range(len(self.inputs)))
        return [raw.name.removesuffix(suffix) + suffix for raw, suffix in zip(self.inputs, suffixes)]

    @property
    def splits(self) -> bool:
        return bool(self.outputs[0].is_network_input)
