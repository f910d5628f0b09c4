"""What an engine should give for some inputs: comparing with it, and storing it. This needs no torch."""

import base64
import functools
import io
import itertools
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.signature import show
from ..errors import ArgumentError, CheckError, EngineError
from . import replicas
from .serialized import SerializedEngine
from .trial import trial

_KEPT = 2**18  # values of each output that are stored
_STRIDE = 2**31 - 1  # a prime, so that the stored values lie on no lattice of the output's axes


def deviation(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Two measures of a difference: its root mean square, and its largest value or, for integers, its frequency.

    Values are compared as asinh(value / typical size). So large ones count by their relative error and small ones by
    their absolute error, and an output's boxes don't hide its scores. Where infinity or NaN is expected, all is right.
    """
    a, b = (np.asarray(x, np.float32).ravel() for x in (actual, expected))
    if not (finite := np.isfinite(b)).all():
        a, b = a[finite], b[finite]
    if not b.size:
        return np.zeros(2)
    sizes = np.abs(_kept(b), dtype=np.float64)
    middle = np.median(sizes[sizes > 0]) if sizes.any() else 0  # without a ReLU's zeros
    typical = np.float32(max(middle, np.abs(b).mean(dtype=np.float64) / 100, 1e-12))
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = np.nan_to_num(np.abs(np.arcsinh(a / typical) - np.arcsinh(b / typical)), nan=np.inf, posinf=np.inf)
    second = gaps.max() if dtypes.is_float(expected.dtype) else np.mean(actual.ravel() != expected.ravel())
    return np.array([np.sqrt(np.square(gaps).mean(dtype=np.float64)), second])


def _kept(array: np.ndarray) -> np.ndarray:
    flat = array.ravel()
    return flat if flat.size <= _KEPT else flat[np.arange(_KEPT, dtype=np.int64) * _STRIDE % flat.size]


class Result(NamedTuple):
    """An output as it should be, and the deviation that rounding can explain. `values` may be a part of it."""

    shape: tuple[int, ...]
    values: np.ndarray
    bounds: np.ndarray

    def mismatch(self, actual: np.ndarray) -> str | None:
        """How an engine's result differs, if it does."""
        if actual.shape != self.shape:
            return f"has the shape {show(actual.shape)}, not {show(self.shape)}"
        found = deviation(actual if actual.size == self.values.size else _kept(actual), self.values)
        if (found <= self.bounds).all():
            return None
        if not np.isfinite(found).all():
            return "holds NaN or infinity"
        index = int(np.argmax(found > self.bounds))
        measure = ("on average", "at one place" if dtypes.is_float(self.values.dtype) else "of the time")[index]
        return f"is off by {found[index]:.2g} {measure}, where rounding explains {self.bounds[index]:.2g}"


@dataclass
class Expected:
    inputs: list[np.ndarray]
    results: list[Result]

    def mismatch(self, names: Sequence[str], outputs: Sequence[np.ndarray]) -> str | None:
        """The first output that differs, and how."""
        for name, result, actual in zip(names, self.results, outputs, strict=True):
            if text := result.mismatch(actual):
                return f"for inputs of shape {', '.join(show(x.shape) for x in self.inputs)}, {name!r} {text}"
        return None


def check(serialized: SerializedEngine, device: int) -> str:
    """Runs an engine on the inputs that are stored with it."""
    if not serialized.expected:
        raise ArgumentError(
            "this engine holds no expected results; build it with store_expected=True, or --store-expected"
        )
    cases, executor = decode(serialized), trial(serialized, device)
    names, outputs = [spec.name for spec in serialized.outputs], [executor.call(case.inputs) for case in cases]
    own = (case.mismatch(names, results) for case, results in zip(cases, outputs))
    replicated = (
        copies.mismatch(executor, outputs[index], functools.partial(cases[index].mismatch, names))
        for index, copies in replicas.for_other_profiles(serialized, [case.inputs for case in cases])
    )
    if text := next(filter(None, itertools.chain(own, replicated)), None):
        raise CheckError(
            f"this engine is wrong on {executor.device}: {text}. Build it on this GPU, where the check can find "
            "the module and try safer forms"
        )
    count = f"{len(cases)} batch{'es' * (len(cases) > 1)}"
    return f"It agrees with its expected results on {executor.device}, for {count}"


def encode(cases: Sequence[Expected]) -> str:
    """A .npz file in base64. Arrays are named like `0.input.1`: the case, the role, and the tensor's index."""
    arrays: dict[str, np.ndarray] = {}
    for number, case in enumerate(cases):
        arrays |= {f"{number}.input.{index}": array for index, array in enumerate(case.inputs)}
        for index, (shape, values, bounds) in enumerate(case.results):
            parts = {"shape": np.array(shape, np.int64), "values": _kept(values), "bounds": bounds}
            arrays |= {f"{number}.{role}.{index}": array for role, array in parts.items()}
    # numpy's format has no bfloat16.
    plain = {name: x.astype(np.float32) if x.dtype == dtypes.bfloat16 else x for name, x in arrays.items()}
    np.savez_compressed(file := io.BytesIO(), **plain)  # type: ignore[arg-type]
    return base64.b64encode(file.getvalue()).decode()


def decode(serialized: SerializedEngine) -> list[Expected]:
    def case(n: int) -> Expected:
        inputs = [arrays[f"{n}.input.{i}"].astype(spec.dtype) for i, spec in enumerate(serialized.inputs or ())]
        results = [
            Result(tuple(arrays[f"{n}.shape.{i}"].tolist()), arrays[f"{n}.values.{i}"], arrays[f"{n}.bounds.{i}"])
            for i in range(len(serialized.outputs))
        ]
        return Expected(inputs, results)

    try:
        arrays = dict(np.load(io.BytesIO(base64.b64decode(serialized.expected or ""))))
        return [case(number) for number in range(max(int(name.partition(".")[0]) for name in arrays) + 1)]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise EngineError("this engine's expected results are damaged; copy or build it again") from None
