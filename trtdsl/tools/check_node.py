"""`check_node`: a kernel against its reference, on the GPU."""

from typing import Any

import numpy as np

from .. import cuda
from ..core import dtypes
from ..core.signature import Input, leaves
from ..errors import ArgumentError, PluginError
from ..network import Network, calibrate, trace
from ..plugins.description import SCALES

_TOLERANCES = {"fp32": 1e-4, "fp16": 4e-3, "bf16": 3e-2, "int8": 4e-3}


def check_node(
    node: Any, *arrays: Any, precision: str = "fp32", rtol: float | None = None, atol: float | None = None
) -> float:
    """Runs a node in an engine and in the simulator. Returns their largest difference, or raises PluginError.

    Floats must agree within `atol + rtol * |reference|`, and other types exactly. By default `rtol` suits the
    precision, and `atol` is `rtol` times the mean size of the reference's values. In "int8" the samples are the
    calibration, and `atol` is one step of a qint8 output's scale.
    """
    if precision not in _TOLERANCES:
        raise ArgumentError(f"check_node takes the precision {' or '.join(_TOLERANCES)}, but got {precision!r}")
    if not arrays or not all(hasattr(array, "shape") and not isinstance(array, Input) for array in arrays):
        raise ArgumentError("check_node takes the node, then an array of sample values for each of its inputs")
    values = [dtypes.to_numpy(array) for array in arrays]
    values = [value.astype(np.float32) if dtypes.is_float(value.dtype) else value for value in values]
    inputs = [Input(f"input{index}", value.shape, value.dtype) for index, value in enumerate(values)]
    calibration = calibrate(node, *inputs, batches=[tuple(values)], method="max") if precision == "int8" else None
    network = trace(node, *inputs, precision=precision, calibration=calibration)
    steps = _quantization_steps(network, values)
    expected = leaves(network.simulate(*values))
    cuda.device()  # with no GPU, a build would be wasted
    actual = leaves(network.build(check=False)(*values))
    rtol = _TOLERANCES[precision] if rtol is None else rtol
    found = [
        (index, mismatch(*pair, rtol, steps.get(index) if atol is None else atol))
        for index, pair in enumerate(zip(actual, expected))
    ]
    if reports := [f"output {index}: {text}" for index, text in found if text]:
        raise PluginError("\n  ".join([f"{type(node).__name__} differs from its reference in {precision}", *reports]))
    return max(float(_distance(*pair).max(initial=0)) for pair in zip(actual, expected))


def _quantization_steps(network: Network, values: list[np.ndarray]) -> dict[int, float]:
    """Those of a node's INT8 outputs. Its INT8 inputs are moved onto theirs, so that both sides round them alike."""
    calls = network._trace.graph.node_calls
    if len(calls) != 1 or SCALES[0] not in (kernel := calls[0].kernel).attributes:
        return {}
    inputs, outputs = (
        {
            index: scale
            for index, (port, scale) in enumerate(zip(ports, kernel.attributes[name]))
            if port.dtype == "int8"
        }
        for ports, name in zip((kernel.inputs, kernel.outputs), SCALES)
    )
    for index, value in enumerate(values):
        if index in inputs and dtypes.is_float(value.dtype):
            values[index] = np.round(value / inputs[index]) * np.float32(inputs[index])
    return outputs


def _distance(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """0 where both have the same NaN or infinity, and infinite where only one has it."""
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(actual.astype(np.float64) - expected), nan=np.inf, posinf=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, distance)


def mismatch(actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float | None) -> str | None:
    """Where two results differ, if they do."""
    if actual.shape != expected.shape:
        return f"the kernel's shape is {actual.shape}, and the reference's {expected.shape}"
    distance, wrong = _distance(actual, expected), actual != expected
    if dtypes.is_float(expected.dtype):
        size = np.abs(np.where(np.isfinite(expected), expected, 0), dtype=np.float64)
        wrong = distance > rtol * size + (rtol * size.sum() / max(size.size, 1) if atol is None else atol)
    if not wrong.any():
        return None
    places = np.argwhere(wrong)
    worst = tuple(map(int, places[distance[wrong].argmax()]))
    span = ", ".join(f"{low}:{high + 1}" for low, high in zip(places.min(0), places.max(0)))
    return (
        f"{len(places)} of {wrong.size} values differ, all within [{span}]; "
        f"at {worst} the kernel gives {actual[worst]!s}, and the reference {expected[worst]!s}"
    )
