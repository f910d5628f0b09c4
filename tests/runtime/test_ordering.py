"""Residual sums, which RTX's kernels read too early unless they are held back."""

import pytest
import torch

import trtdsl as td
from tests.ops.harness import randomized
from tests.support import relative_error
from trtdsl import nn


def block(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.widen, self.mix = nn.Conv2d(64, 256, 1), nn.Conv2d(256, 256, 1)

        def forward(self, x):
            y = self.widen(x).relu()
            return (y + self.mix(y)).relu()

    return nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), Block(), nn.Conv2d(256, 64, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["graph", "no graph", "own graph", "own graph only"])
def test_a_residual_is_read_only_once_it_is_written(route):
    """In fp32, these layers and sizes lose the race on every call."""
    reference, x = randomized(block(torch.nn)), torch.zeros(1, 64, 56, 56, device="cuda")
    engine = td.build(block(nn).load(reference), td.Input("x", x.shape))
    engine = engine.to(max_graphs=0 if route in ("no graph", "own graph only") else 1)
    engine(x)
    if own := route.startswith("own") and torch.cuda.CUDAGraph():
        with torch.cuda.graph(own):
            y = engine(x)
    for values in torch.randn(8, *x.shape, generator=torch.Generator().manual_seed(0)):
        with torch.cuda.stream(torch.cuda.Stream()):
            x.copy_(values)
            torch.cuda._sleep(20_000_000)  # launches that have queued up follow each other most closely
            if own:
                own.replay()
            else:
                y = engine(x)
            assert relative_error(y, reference(values)) < 3e-3
    assert engine.profile().layers
