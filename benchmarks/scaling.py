"""How the CPU time of tracing and building grows with a network. It needs no GPU."""

import argparse
import statistics
import time
from collections.abc import Callable

import trtdsl as td
from trtdsl import nn

from .tables import header, row


class Gated(nn.Module):
    """A convolution with squeeze and excitation."""

    def __init__(self) -> None:
        self.conv, self.gate = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)

    def forward(self, x: td.Tensor) -> td.Tensor:
        y = self.conv(x).relu()
        return x + y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid()


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def tracing_gated_blocks(count: int) -> float:
    model = nn.Sequential(*(Gated() for _ in range(count))).init_random()
    spec = td.Input("x", (td.Dim("batch", 1, 2, 8), 8, 16, 16))
    return _seconds(lambda: td.trace(model, spec, precision="fp16"))


def tracing_layers(count: int) -> float:
    model = nn.Sequential(*(layer for _ in range(count // 2) for layer in (td.Conv(8, 8, 3, padding=1), td.Relu())))
    return _seconds(lambda: td.trace(model, td.Input("x", (td.Dim("batch", max=8), 8, 8, 8)), precision="fp16"))


def _with_dims(count: int) -> td.Network:
    inputs = [td.Input(f"x{index}", (td.Dim(f"n{index}", 1, 2, 8), 4)) for index in range(count)]
    return td.trace(lambda *tensors: tuple(x.relu() for x in tensors), *inputs)


def tracing_dims(count: int) -> float:
    return _seconds(lambda: _with_dims(count))


def building_dims(count: int) -> float:
    return _seconds(lambda: _with_dims(count).build(cache=False, check=False))


def run(args: argparse.Namespace) -> None:
    header("CPU seconds", "Small", "Four times as large", "Ratio")
    for label, measure, count in [
        ("Tracing 1,000 layers", tracing_layers, 1000),
        ("Tracing 50 gated blocks", tracing_gated_blocks, 50),
        ("Tracing 60 inputs, each with a Dim", tracing_dims, 60),
        ("Tracing and building them", building_dims, 60),
    ]:
        rounds = [(measure(count), measure(4 * count)) for _ in range(4)][1:]
        small, large = map(statistics.median, zip(*rounds))
        row(label, small, large, f"{large / small:.1f}×")
