"""Counting floating-point operations as torch's FlopCounterMode does: two for each multiply-add of a product."""

import math
from typing import Any

from ..backend import layers, messages
from ..core.signature import corner, dims_of
from .flow import Step, reached


def count_flops(network: Any, steps: list[Step]) -> list[int] | None:
    """Each step's FLOPs with the Dims at their `opt` sizes. None if the network is invalid there."""
    try:
        with network.fixed(corner(dims_of(network.inputs), "opt")):
            return [2 * _multiply_adds(step) * times for step, times in zip(steps, _repeats(steps))]
    except (RuntimeError, ValueError):  # such as an ONNX file's axis that has no declared range
        messages.take_errors()
        return None


def _shape(raw: Any) -> list[int]:
    return [max(size, 0) for size in raw.shape]  # a size that depends on the data counts for nothing


def _multiply_adds(step: Step) -> int:
    layer = step.layer
    kind = layers.kind(layer) if layer else None
    if kind in ("CONVOLUTION", "DECONVOLUTION"):
        x, y = _shape(step.inputs[0]), _shape(step.outputs[0])
        positions, channels = (y, x[1]) if kind == "CONVOLUTION" else (x, y[1])
        return int(math.prod(positions) * math.prod(layer.kernel_size_nd) * (channels // layer.num_groups))
    if kind == "MATRIX_MULTIPLY":
        return math.prod(_shape(step.outputs[0])) * _shape(step.inputs[0])[-2 if layer.op0.name == "TRANSPOSE" else -1]
    if kind == "EINSUM" and len(step.inputs) > 1:
        terms = layer.equation.replace(" ", "").partition("->")[0].split(",")
        return math.prod({c: n for term, raw in zip(terms, step.inputs) for c, n in zip(term, _shape(raw))}.values())
    if kind == "ATTENTION_OUTPUT":
        query, key, value = map(_shape, step.inputs[:3])
        return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return 0


def _repeats(steps: list[Step]) -> list[int]:
    """How often each step runs. A loop goes round once for each slice of what it iterates over."""
    kinds = [layers.kind(step.layer) if step.layer else None for step in steps]
    repeats = [1] * len(steps)
    iterators = {step.layer.loop.name: step for step, kind in zip(steps, kinds) if kind == "ITERATOR"}
    body = [step._replace(outputs=[]) if kind == "LOOP_OUTPUT" else step for step, kind in zip(steps, kinds)]
    for name, iterator in iterators.items():
        entries = [
            s for s, kind in zip(steps, kinds) if kind in ("ITERATOR", "RECURRENCE") and s.layer.loop.name == name
        ]
        for index in reached(body, (s.outputs[0].name for s in entries), lambda step: (step.inputs, step.outputs)):
            repeats[index] *= _shape(iterator.inputs[0])[iterator.layer.axis]
    return repeats
