"""Q/DQ pairs on the inputs of weighted layers and of residual sums."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..graph import Operation, Tensor, Value, View
from ..ops.casts import narrowed
from ..ops.conv_layer import convolve
from ..ops.convolution import Convolution
from ..ops.elementwise import Sum, binary
from ..ops.linalg import Linear, product
from ..ops.normalization import BatchNorm
from ..ops.quantizing import QuantizedPorts, quantize, range_of, scales_for

TYPES = {"int8": dtypes.int8, "fp8": dtypes.float8}


class Activation(NamedTuple):
    """An operand to quantize, with its key in a calibration."""

    key: str
    operation: Operation
    operand: int

    @property
    def value(self) -> Value:
        return self.operation.inputs[self.operand]


def activations(view: View) -> list[Activation]:
    """What a calibration measures, in a network that no pass has changed yet. Stored files depend on these keys.

    A key is a module's path and a count of its weighted layers or its sums, so it holds for any mix of precisions.
    """
    found, counts = [], Counter[str]()
    convolved = _convolved(view)
    for op in view.graph.operations:
        if isinstance(op, QuantizedPorts):
            found += [Activation(key, op, operand) for operand, key in enumerate(op.keys)]
        if isinstance(op, Sum):  # the skip beside a convolution's result, so that the two can fuse
            a, b = op.inputs
            sides = [_unwidened(view, value) in convolved for value in (a, b)]
            role, operand = "skip", int(sides[0]) if any(sides) and a.dims == b.dims and len(a.dims) > 2 else None
        elif isinstance(op, Linear) or (isinstance(op, Convolution) and "transpose" not in op.name):
            role, operand = "input", 0
        else:
            continue
        stem = f"{view.makers[op.output.raw].path}/{role}"
        if operand is not None:
            found.append(Activation(f"{stem}{counts[stem]}", op, operand))
        counts[stem] += 1
    return found


def _unwidened(view: View, value: Value) -> Any:
    """A value's ITensor, less the casts to float32, which the network that was calibrated didn't have."""
    node = view.makers.get(raw := value.like)
    return node.inputs[0] if node and node.kind == "CAST" and value.unconverted.dtype == dtypes.float32 else raw


def _convolved(view: View) -> set[Any]:
    """The results of convolutions, or in their place that of a BatchNorm that is their first reader."""
    operations = view.graph.operations
    found = {op.output.raw for op in operations if isinstance(op, Convolution) and op.is_batched}
    results = set(found)
    for norm in (op for op in operations if isinstance(op, BatchNorm)):
        if (source := _unwidened(view, norm.inputs[0])) in found and source in results:
            first = next(node for node in view.readers[source] if node.kind != "SHAPE")
            if first in view.chain(source, norm.output.raw):
                results ^= {source, norm.output.raw}
    return results


def quantize_network(view: View, found: Sequence[Activation]) -> dict[str, Value]:
    """Quantizes the activations that lie in 8-bit modules, and returns them by key."""
    done = {}
    for activation in found:
        key, op, _ = activation
        if isinstance(op, QuantizedPorts):  # its layers came with its kernel, which holds the scales
            continue
        node = view.makers[op.output.raw]
        dtype = TYPES.get(node.origin.scope.precision)
        needed = key in view.graph.ranges or not isinstance(op, Sum)  # a sum is only faster for it
        if dtype is not None and node in view.live and needed and _has_kernel(op, dtype):
            view.replace(op.output.raw, functools.partial(_quantized, activation, dtype, range_of(view.graph, key)))
            done[key] = activation.value
    return done


def _has_kernel(op: Operation, dtype: DType) -> bool:
    if dtype != dtypes.float8 or not isinstance(op, Convolution | Linear):
        return True
    grouped = isinstance(op, Convolution) and op.geometry.groups > 1
    return not (grouped or op.weight.shape[0] % 16 or op.weight.shape[1] % 16)


def _quantized(activation: Activation, dtype: DType, largest: float) -> Tensor:
    _, op, operand = activation

    def paired(x: Tensor) -> Tensor:
        if ("quantized", dtype) not in x.value.derived:  # one pair serves every reader, as TensorRT's fusions expect
            scale = x.network.constant(scales_for(largest, dtype, x.dtype))
            x.value.derived["quantized", dtype] = quantize(x, scale, dtype).value
        return Tensor(x.value.derived["quantized", dtype])

    if isinstance(op, Convolution):
        return op.again(lambda x: convolve(paired(x), _weight(x, op.weight, dtype), op.bias, op.geometry))
    inputs = [paired(Tensor(value)) if index == operand else Tensor(value) for index, value in enumerate(op.inputs)]
    if isinstance(op, Linear):
        return product(inputs[0], _weight(inputs[0], op.weight, dtype), transposed=True)
    return binary("SUM", inputs[0], inputs[1])


def _weight(x: Tensor, weight: np.ndarray, dtype: DType) -> Tensor:
    """The weight for an input, with a scale for each output channel, its first axis."""
    # With a scale for each row, RTX's FP8 matrix product rounds its sums to fp16 before scaling, and overflows.
    axis = None if dtype == dtypes.float8 and weight.ndim == 2 else 0
    largest = np.abs(weight).reshape(len(weight), -1).max(axis=None if axis is None else 1)
    values, scales = map(x.network.constant, (narrowed(weight, x.dtype), scales_for(largest, dtype, x.dtype)))
    return quantize(values, scales, dtype, axis)
