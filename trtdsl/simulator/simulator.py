"""The simulator's entry point."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import torch

from ..backend import layers
from ..errors import ArgumentError, DeviceError
from .layer import Buffers
from .planner import Planner
from .program import Observer
from .steps import Call, Declared, Describe, names


class Simulator:
    """Computes the `wanted` tensors of a finished network from the layers' own attributes and weights.

    `buffers[layer name, attribute]` holds the weights that TensorRT can't give back (bf16 and fp8).
    `calls` computes custom nodes, and `describe` names a layer in errors.
    """

    def __init__(
        self,
        raw_network: Any,
        wanted: Sequence[Any],
        *,
        buffers: Buffers = MappingProxyType({}),
        calls: Sequence[Call] = (),
        device: str = "cpu",
        describe: Describe = attrgetter("name"),
    ) -> None:
        self._network = raw_network  # it owns the layers and their weights
        self._device = device
        self._on_gpu = str(device).startswith("cuda")
        if self._on_gpu and not torch.cuda.is_available():
            raise DeviceError("torch finds no GPU to simulate on; use device='cpu'")
        self._program = Planner(raw_network, buffers, calls, device, describe).plan(names(wanted), checked=True)
        inputs = layers.inputs(raw_network)
        self._inputs = {tensor.name: Declared(tensor) for tensor in inputs if tensor.name in self._program.given}

    def run(self, feeds: Mapping[str, torch.Tensor], observe: Observer | None = None) -> list[torch.Tensor]:
        """The wanted values. `observe(name, value)` sees each tensor computed outside loops, and must not change it."""
        if missing := [name for name in self._program.given if name not in feeds]:
            raise ArgumentError(f"the simulation needs a value for {', '.join(missing)}")
        with torch.no_grad(), without_tf32() if self._on_gpu else contextlib.nullcontext():
            given = {
                name: declared.conform(feeds[name].to(self._device), f"input {name}")
                for name, declared in self._inputs.items()
            }
            results = self._program.run(given, observe)
            return [value.clone(memory_format=torch.contiguous_format) for value in results]


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # Once a program has used fp32_precision, torch refuses to read the older allow_tf32.
    if hasattr(cudnn, "conv"):
        owners, setting, off = (matmul, cudnn.conv), "fp32_precision", "ieee"
    else:
        owners, setting, off = (matmul, cudnn), "allow_tf32", False  # type: ignore[assignment]
    before = [getattr(owner, setting) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, setting, off)
        yield
    finally:
        for owner, value in zip(owners, before):
            setattr(owner, setting, value)
