"""Tracing one unmodified model with a dynamic batch, and holding it to its own results."""

import copy
import warnings
from typing import NamedTuple

import torch

import trtdsl as td
from tests.passes.kernel_source import splits_an_index_wrongly
from tests.support import relative_error, worst_error
from tests.zoo.seeded import enliven, images
from trtdsl import backend
from trtdsl.core.signature import leaves

from .models import create

BATCH = td.Dim("batch", 1, 2, 4)
TOLERANCE = 1e-3  # of how far apart the results for two pictures are


class Verdict(NamedTuple):
    kind: str  # "equal", "refused", "wrong", "failed", or "blind" if the model's result doesn't show its input
    detail: str = ""


def judge(name, on_engine=False):
    """The simulator runs at a batch that isn't `opt`. With `on_engine`, the engine must pass its own check too."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        model, size = create(name)
        x = images(3, *size)
        model = enliven(model, torch.from_numpy(x))
    expected = [y.numpy() for y in leaves(copy.deepcopy(model)(torch.from_numpy(x)))]
    spread = min(relative_error(y[0], y[1]) for y in expected)
    if not spread > 1e-3:
        return Verdict("blind", f"two pictures differ by {spread:.1e}")
    try:
        network = td.trace(model, td.Input("x", (BATCH, *x.shape[1:])))
        actual = leaves(network.simulate(x))
        with warnings.catch_warnings():
            warnings.simplefilter("error", td.CheckWarning)
            engine = network.retrace(precision="fp16").build(cache=False, check=on_engine, progress=False)
    except Exception as error:
        is_named = isinstance(error, td.UnsupportedError | td.TraceError) and error.location
        return Verdict("refused" if is_named else "failed", f"{type(error).__name__}: {error}")
    if backend.compiles_just_in_time() and splits_an_index_wrongly(engine.serialized.plans[0]):
        return Verdict("wrong", "a kernel in the plan reads the wrong elements")
    error = worst_error(actual, expected) / min(spread, 1)
    return Verdict("equal" if error < TOLERANCE else "wrong", f"{error:.1e}")
