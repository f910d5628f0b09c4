"""The types in which a custom node or a plugin gets its tensors, and the Q and DQ layers around those in INT8."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import PluginError
from ..graph import Graph, Tensor
from ..ops.casts import raw_as
from ..ops.quantizing import QuantizedPorts, range_of, scales_for
from ..plugins.description import QINT8, as_list, port_type


def declared_types(name: str, given: Any, count: int) -> list[Any]:
    """`input_types`, with an entry for each input and weight."""
    if not isinstance(given, tuple | list) or len(given) > count:
        raise PluginError(
            f"the input_types of {name} must be a tuple with a type or None for each of its {count} tensors, "
            f'as in (None, "float32"), but are {given!r}'
        )
    return [None if kind is None else port_type(kind) for kind in given] + [None] * (count - len(given))


def float_type(network: Graph, tensors: Sequence[Tensor], types: Sequence[Any]) -> DType:
    """That of the first float input that the network computes and that declares none."""
    free = (x for x, kind in zip(tensors, types) if kind is None and not x.is_constant and x.is_floating_point())
    return next((x.value.dtype for x in free), network.dtype)


def raw_inputs(network: Graph, tensors: Sequence[Tensor], types: Sequence[Any]) -> list[Any]:
    """The ITensors for a kernel. Those that it takes quantized are still floats."""
    own, raws = float_type(network, tensors, types), []
    for index, (x, kind) in enumerate(zip(tensors, types)):
        if kind is QINT8 and not (x.is_floating_point() and x.ndim):
            raise PluginError(f"only floats with at least one axis can be quantized, but input {index} is {x}")
        dtype = network.dtype if kind is QINT8 else kind or (own if x.is_floating_point() else x.dtype)
        raws.append(raw_as(network, x, dtype))
    return raws


def simulated(reference: Callable[..., Any], *inputs: Any) -> Sequence[Any]:
    """A reference function's results. It gets 16-bit floats as float32."""
    return as_list(reference(*(x.float() if x.is_floating_point() else x for x in inputs)))


class Quantized:
    """One call's qint8 ports. In an INT8 module they have scales, and elsewhere they are floats to be measured."""

    def __init__(self, network: Graph, inputs: Sequence[Tensor], types: Sequence[Any], results: Sequence[Any]) -> None:
        self._network, self._inputs = network, inputs
        self.ports = [index for index, kind in enumerate([*types, *results]) if kind is QINT8]
        self.in_int8 = bool(self.ports) and network.scope.precision == "int8"
        stem = f"{network.scope.path}/node"
        marks = (op for op in network.operations if isinstance(op, QuantizedPorts))
        first = sum(key.startswith(stem) for op in marks for key in op.keys)
        measured = [index for index in self.ports if index >= len(inputs) or not inputs[index].is_constant]
        self._keys = {index: f"{stem}{number}" for number, index in enumerate(measured, first)}
        self.scales = [self._scale(index) for index in range(len(types) + len(results))]

    def _scale(self, index: int) -> float | None:
        if index not in self.ports or not self.in_int8:
            return None
        key = self._keys.get(index)
        largest = range_of(self._network, key) if key else np.abs(self._inputs[index].value.array).max(initial=0)
        return float(scales_for(largest, dtypes.int8, self._network.dtype))

    def _scale_raw(self, scale: float) -> Any:
        return self._network.constant(np.array(scale, self._network.dtype)).raw

    def enter(self, raws: Sequence[Any]) -> list[Any]:
        add, int8 = self._network.add, to_trt(dtypes.int8)
        pairs = zip(raws, self.scales)
        return [raw if s is None else add("quantize", raw, self._scale_raw(s), int8).get_output(0) for raw, s in pairs]

    def leave(self, results: Sequence[Tensor]) -> list[Tensor]:
        network, results = self._network, list(results)
        for index, scale in enumerate(self.scales[len(self._inputs) :]):
            if scale is not None:
                x = network.emit("dequantize", results[index].raw, self._scale_raw(scale), to_trt(network.dtype))
                x.value.derived["quantized", dtypes.int8] = x.value  # a convolution after it needs no pair of its own
                results[index] = x
        if self._keys:
            values = [[*self._inputs, *results][index].value for index in self._keys]
            network.operations.append(QuantizedPorts(values, results[0].value, list(self._keys.values())))
        return results

    def around(self, reference: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
        """A reference of floats as one of the kernel's own integers."""
        scales, count = self.scales, len(self._inputs)

        def run(*inputs: Any) -> list[Any]:
            results = reference(*(x if s is None else x.float() * s for x, s in zip(inputs, scales)))
            padded = [*scales[count:], *[None] * len(results)]  # the simulator reports a wrong count
            return [y if s is None else (y / s).round().clamp(-128, 127) for y, s in zip(results, padded)]

        return run if self.in_int8 else reference
