"""Measuring the range of each quantized activation, and the file that keeps the result."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backend import layers
from ..core import writing
from ..core.paths import as_path
from ..core.signature import Input, bind, check_shapes, corner, dims_of, host_array, split_batch
from ..errors import ArgumentError, CalibrationError, Error
from ..graph import View
from .histogram import Histogram
from .quantization import activations

FORMAT, VERSION = "trtdsl-calibration", 1
METHODS = ("max", "percentile", "entropy")
PERCENTILE = 99.999


@dataclass(frozen=True)
class Calibration:
    """The largest magnitude to keep at each quantized activation. It serves INT8 and FP8 alike."""

    ranges: Mapping[str, float] = field(repr=False)
    method: str
    batches: int

    def __post_init__(self) -> None:
        for name, largest in self.ranges.items():
            if not isinstance(largest, int | float) or not 0 <= largest < math.inf:
                raise CalibrationError(f"the range of {name} must be a finite number of 0 or more, but is {largest!r}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as JSON."""
        data = {"format": FORMAT, "version": VERSION, "method": self.method, "batches": self.batches}
        writing.write(path, json.dumps(data | {"ranges": dict(self.ranges)}, indent=1).encode(), CalibrationError)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Reads what `save` wrote, in this release or an earlier one."""
        file = as_path(path)
        try:
            content = file.read_bytes()
            if content.startswith(b"TRT-"):
                raise CalibrationError(
                    f"{path} is TensorRT's own calibration cache, whose scales are for the tensors of another network. "
                    "Calibrate again: give real inputs in its place"
                )
            data = json.loads(content)
            if data["format"] != FORMAT:
                raise KeyError("format")
            if data["version"] > VERSION:
                raise CalibrationError(f"{path} has format version {data['version']}; upgrade trtdsl to read it")
            return cls(dict(data["ranges"]), data["method"], data["batches"])
        except OSError as error:
            raise CalibrationError(f"can't read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise CalibrationError(f"{path} is no calibration file of trtdsl's, or it is damaged") from None


def _fitted(inputs: Sequence[Input], arrays: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """A batch that is larger than the network's, in parts. The last part may overlap the one before it."""
    limits: set[Any] = {getattr(spec.shape[0], "max", spec.shape[0]) if spec.shape else 0 for spec in inputs}
    lengths = {len(array) if array.ndim == len(spec.shape) > 0 else 0 for spec, array in zip(inputs, arrays)}
    size, length = (limits.pop(), lengths.pop()) if len(limits) == len(lengths) == 1 else (0, 0)
    if not 0 < size < length:
        yield arrays
        return
    for start in range(0, length, size):
        yield [array[min(start, length - size) :][:size] for array in arrays]


def measure(
    view: View, batches: Iterable[Any], method: str = "percentile", percentile: float = PERCENTILE
) -> Calibration:
    """Streams batches through the simulator, keeping a histogram for each activation of a float32 network."""
    import torch

    from ..simulator import Simulator

    inputs, keys = view.graph.inputs, {found.key: found.value.like.name for found in activations(view)}
    if not keys:
        raise CalibrationError(
            "the model has no convolution or linear layer to quantize, and no custom node with qint8"
        )
    if method not in METHODS or not 50 <= percentile <= 100:
        raise ArgumentError(
            f"method must be one of {METHODS} and percentile 50 to 100, but got {method!r}, {percentile}"
        )
    if hasattr(batches, "shape") or isinstance(batches, Mapping):
        batches = [batches]
    if not isinstance(batches, Iterable):
        raise CalibrationError(
            f"calibration takes batches, a Calibration or its file, but got {type(batches).__name__}"
        )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    simulator = Simulator(view, layers.outputs(view.graph.raw), device=device)
    names = {tensor: key for key, tensor in keys.items()}
    histograms = {tensor: Histogram() for tensor in names}
    count, blank, empty = 0, True, True

    def observe(tensor: str, value: Any) -> None:
        if tensor in histograms and value.numel():
            magnitudes = value.abs().float()
            largest = magnitudes.max().item()
            if not math.isfinite(largest):
                raise CalibrationError(f"it makes the activation {names[tensor]} non-finite")
            histograms[tensor].add(magnitudes, largest)

    for count, batch in enumerate(batches, 1):
        try:
            arrays = [host_array(spec, value) for spec, value in zip(inputs, bind(inputs, *split_batch(batch)))]
            for spec, array in zip(inputs, arrays):
                if not array.size and 0 not in spec.at(corner(dims_of(inputs), "min")):
                    raise CalibrationError(f"input {spec.name!r} is empty")
                if not np.isfinite(array).all():
                    raise CalibrationError(f"input {spec.name!r} holds NaN or infinity")
            blank = blank and not any(array.any() for array in arrays)
            empty = empty and not any(array.size for array in arrays)
            for part in _fitted(inputs, arrays):
                check_shapes(inputs, [array.shape for array in part])
                simulator.run({spec.name: array for spec, array in zip(inputs, part)}, observe)
        except Error as error:
            raise CalibrationError(f"calibration batch {count} is unusable: {error}") from None
    if blank:
        reason = "is empty" if empty else "holds only zeros"
        reason += "" if count else " (was it a generator that is used up?)"
        raise CalibrationError(f"the calibration data {reason}; give a few batches of real inputs")
    choose = {
        "max": lambda h: h.largest,
        "percentile": lambda h: h.percentile(percentile),
        "entropy": Histogram.entropy,
    }
    found = {tensor: float(choose[method](histogram)) for tensor, histogram in histograms.items()}  # type: ignore[operator]
    return Calibration({key: found[tensor] for key, tensor in keys.items()}, method, count)
