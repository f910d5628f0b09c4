"""Running a program on torch, the simulator and the engine, and telling a fault from rounding."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch

import trtdsl as td
from trtdsl.runtime.trial import trial

# The bits of mantissa that rounding may leave. RTX computes fp32 convolutions in TF32, which has as many as fp16.
BITS = {"fp32": 10, "fp16": 10, "bf16": 7, "fp8": 3, "int8": 3}


class Verdict(NamedTuple):
    kind: str  # "right", "refused", "wrong" or "failed"
    where: str = ""  # "trace", "simulator", "build", "engine", or "range" for its first profile
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind in ("wrong", "failed")


def rounding(bits):
    def rounded(x):
        mantissa, exponent = torch.frexp(x)
        return torch.ldexp((mantissa * 2 ** (bits + 1)).round() / 2 ** (bits + 1), exponent)

    return rounded


def errors(actual, expected):
    """Relative to the whole tensor, and of the worst element relative to the largest. Tiny tensors get a floor."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        return np.array([np.inf, np.inf])
    gap, floor = np.nan_to_num(np.abs(actual - expected), nan=np.inf), 0.5 / np.sqrt(expected.size)
    rms = [np.sqrt(np.mean(np.square(x))) for x in (gap, expected)]
    return np.array([rms[0] / (rms[1] + floor), gap.max() / (np.abs(expected).max() + floor)])


def judge(program, on_engine):
    """A result is wrong if it is further from torch's than several times what rounding each step costs torch."""
    bits = BITS[program.precision]
    exact, rough = (
        [values[i] for i in program.outputs] for values in (program.on_torch(), program.on_torch(rounding(bits)))
    )
    factor, floor = (6, 4 * 2.0**-bits) if bits > 3 else (3, 0.05)
    bounds = [factor * errors(a, b) + floor for a, b in zip(rough, exact)]
    where, results, verdict = "trace", {}, Verdict("right")
    try:
        network = program.trace()
        where = "simulator"
        if program.kernels is None or not on_engine:  # emulating kernels takes seconds
            results[where] = network.simulate(program.sample())
        where = "build"
        engine = network.build(cache=False, check=False, progress=False)
        if on_engine:
            where, serialized = "engine", engine.serialized
            executor = trial(serialized, 0, pads=True)  # unwritten memory is NaN there
            results[where] = executor.call([program.sample()])
            if serialized.profiles[0] and executor.route((program.shape,)).pieces[0].layout.is_exact:
                where, serialized = "range", dataclasses.replace(serialized, profiles=serialized.profiles[:1])
                results[where] = trial(serialized, 0).call([program.sample()])  # as other tools run it
    except Exception as error:
        clear = isinstance(error, td.UnsupportedError | td.CalibrationError) and where in ("trace", "build")
        verdict = Verdict("refused" if clear else "failed", where, f"{type(error).__name__}: {error}")
    for where, arrays in results.items():
        tighter = 0.02 if (where, program.precision) == ("simulator", "fp32") else 1  # it has no TF32
        for number, actual, expected, bound in zip(program.outputs, arrays, exact, bounds, strict=True):
            if ((found := errors(actual, expected)) > bound * tighter).any():
                detail = "x{} is off by {:.2g}, and by {:.2g} at most; {:.2g} and {:.2g} are allowed"
                return Verdict("wrong", where, detail.format(number, *found, *bound * tighter))
    return verdict
