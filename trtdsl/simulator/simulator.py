"""The simulator's entry point."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..backend import layers
from ..core import dtypes
from ..errors import ArgumentError, DeviceError, Error
from ..graph import View
from .planner import Planner
from .program import Alteration, Observer
from .steps import Declared, names


class Simulator:
    """Computes the `wanted` ITensors from the layers' own attributes and weights. The `given` ones are fed instead."""

    def __init__(self, view: View, wanted: Sequence[Any], *, given: Sequence[Any] = (), device: str = "cpu") -> None:
        self._graph, self._device = view.graph, device
        self._on_gpu = str(device).startswith("cuda")
        if self._on_gpu and not torch.cuda.is_available():
            raise DeviceError("torch finds no GPU to simulate on; use device='cpu'")
        self._program = Planner(view, names(given), device).plan(names(wanted), checked=True)
        inputs = [*layers.inputs(view.graph.raw), *given]
        self._inputs = {tensor.name: Declared(tensor) for tensor in inputs if tensor.name in self._program.given}

    def run(
        self, feeds: Mapping[str, Any], observe: Observer | None = None, alter: Alteration | None = None
    ) -> list[torch.Tensor]:
        """The wanted values, for arrays or tensors by name.

        `observe(name, value)` sees each tensor that is fed, or computed outside loops, and must not change it.
        `alter(name, value)` gives what takes the place of each that is computed outside loops.
        """
        if missing := [name for name in self._program.given if name not in feeds]:
            raise ArgumentError(f"the simulation needs a value for {', '.join(missing)}")
        with torch.no_grad(), without_tf32() if self._on_gpu else contextlib.nullcontext():
            given = {}
            for name, declared in self._inputs.items():
                value = feeds[name] if isinstance(feeds[name], torch.Tensor) else dtypes.to_torch(feeds[name])
                given[name] = declared.conform(value.to(self._device), f"input {name}")
                if observe:
                    observe(name, given[name])
            try:
                results = self._program.run(given, observe, alter)
            except Error as error:
                raise self._graph.blame(error, str(error)) from error.__cause__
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
