"""Holding a traced torch model to its own results."""

import numpy as np
import torch

import trtdsl as td
from tests.support import noise, worst_error
from trtdsl.core.nesting import walk

BATCH, LENGTH = td.Dim("batch", 1, 2, 4), td.Dim("length", 1, 4, 9)


def data(*shape, seed=0):
    return torch.from_numpy(noise(*shape, seed=seed))


class Forward(torch.nn.Module):
    """A module in eval mode whose forward is `function(self, ...)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def largest_error(actual, expected):
    actual, expected = ({path: x for path, x in walk(side) if x is not None} for side in (actual, expected))
    assert list(actual) == list(expected) and actual
    return worst_error(actual.values(), expected.values())


def assert_same(run, model, *args, limit=1e-5, **kwargs):
    """`run` is a simulator, or an engine, which computes float32 products in TF32."""
    with torch.no_grad():
        expected = model(*args, **kwargs)
    arrays = [np.asarray(x) for _, x in walk((args, kwargs)) if isinstance(x, torch.Tensor)]
    assert largest_error(run(*arrays), expected) < (max(limit, 5e-3) if isinstance(run, td.Engine) else limit)
