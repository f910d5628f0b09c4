"""A small network as source text, which runs on torch and on trtdsl."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

import trtdsl as td
from tests.kernels.forcing import HOPPER, forced, local


class Step(NamedTuple):
    """One line of a forward. In `code`, a, b and e are the tensors that it reads, and m is its layer.

    In `layer`, c and d are the sizes of a's second and last axes, so that a step fits whatever comes before it.
    """

    code: str
    reads: tuple[int, ...]  # 0 is the input, and n the result of the nth step
    layer: str = ""
    seed: int = 0


@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    declared: tuple  # the input's shape, with a (min, opt, max) for a dynamic axis
    shape: tuple[int, ...]  # of the call
    precision: str = "fp32"
    rewrites: bool = True
    in_fp32: tuple[int, ...] = ()  # steps whose layers are kept in fp32
    output_dtype: str = "float32"  # without the cast to float32, a kernel writes straight into the output
    kernels: int | None = None  # a seed for which sites get our own kernels, and with which tilings

    def __str__(self):
        head = f"{self.precision} to {self.output_dtype}, rewrites={self.rewrites}, x0 of shape {self.shape}"
        head += f", kernels={self.kernels}" * (self.kernels is not None)
        lines = [head + f", declared as {self.declared}" * (self.declared != self.shape)]
        for number, step in enumerate(self.steps, 1):
            names = ", ".join(f"{name} = x{read}" for name, read in zip("abe", step.reads))
            layer = f", m = nn.{step.layer}{' in fp32' * (number in self.in_fp32)}" * bool(step.layer)
            lines.append(f"  x{number} = {step.code}  # {names}{layer}")
        return "\n".join([*lines, f"  return {', '.join(f'x{number}' for number in self.outputs)}"])

    def sample(self):
        return np.random.default_rng(0).standard_normal(self.shape, np.float32)

    def on_torch(self, rounded=lambda x: x):
        """Every tensor, with `rounded` applied to each, and to the weights."""
        values = [rounded(torch.from_numpy(self.sample()))]
        for step in self.steps:
            layer = seeded(step, values[step.reads[0]])
            for weight in layer.parameters() if layer else ():
                weight.copy_(rounded(weight))
            values.append(rounded(evaluate(step, torch, layer, values)))
        return values

    def trace(self):
        values, program = self.on_torch(), self

        class Model(td.nn.Module):
            def forward(self, x):
                tensors = [x]
                for number, step in enumerate(program.steps, 1):
                    tensors.append(evaluate(step, td, getattr(self, f"m{number}", None), tensors))
                return tuple(tensors[number] for number in program.outputs)

        model = Model()
        for number, step in enumerate(self.steps, 1):
            if step.layer:
                like = values[step.reads[0]]
                layer, state = create(step, td, like), seeded(step, like).state_dict()
                setattr(model, f"m{number}", layer.load(state) if state else layer)
        shape = [td.Dim(f"n{axis}", *s) if isinstance(s, tuple) else s for axis, s in enumerate(self.declared)]
        network = td.trace(
            model,
            td.Input("x", shape),
            precision=self.precision,
            module_precision={f"m{number}": "fp32" for number in self.in_fp32},
            calibration=[self.sample()] if self.precision in ("int8", "fp8") else None,
            output_dtype=self.output_dtype,
            rewrites=self.rewrites,
        )
        if self.kernels is None:
            return network
        rng = random.Random(self.kernels)
        share = rng.choice((1, 1, 0.6))
        hardware = local(portable=rng.random() < 0.25) if td.has_gpu() else HOPPER
        return forced(network, hardware, lambda _, tilings: rng.choice(tilings[:12]) if rng.random() < share else None)


def evaluate(step, lib, layer, values):
    return eval(
        step.code, {"lib": lib, "F": lib.nn.functional, "m": layer, **dict(zip("abe", (values[i] for i in step.reads)))}
    )


def create(step, lib, like):
    return eval(f"nn.{step.layer}", {"nn": lib.nn, "c": like.shape[1], "d": like.shape[-1]})


def seeded(step, like):
    """The step's torch layer, with weights that keep the signal's size, and no bias or statistic at its default."""
    if not step.layer:
        return None
    layer, generator = create(step, torch, like).eval().requires_grad_(False), torch.Generator().manual_seed(step.seed)
    for name, tensor in layer.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 1 / math.sqrt(tensor[0].numel()), generator=generator)
        elif tensor.ndim and name.endswith(("weight", "var")):
            tensor.uniform_(0.5, 1.5, generator=generator)
        elif tensor.ndim:
            tensor.normal_(0, 0.5, generator=generator)
    return layer
