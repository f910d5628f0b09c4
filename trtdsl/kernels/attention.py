"""Attention, with an optional bias on the scores and a gain on the result."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..plugins.source import float_literal
from . import indexing
from .buffers import Buffer, Operand
from .fusion import Fusion, Tiling, ceil_div
from .source import Hardware, Source, Variant


class Numbers(NamedTuple):
    """A bias or a gain, and the offsets into it of each sample, head, query and key."""

    given: Buffer | np.ndarray | float
    offsets: list[np.ndarray]

    @classmethod
    def spread(cls, given: Buffer | np.ndarray, scores: tuple[int, ...]) -> "Numbers":
        shape = given.shape
        strides = [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]
        heads = indexing.everything((1, *scores[1:-2], 1), range(len(scores) - 1))[1:-1]
        head = np.broadcast_to(
            indexing.total([each * n for each, n in zip(heads, strides[1:])]).ravel(), math.prod(scores[1:-2])
        )
        samples, queries, keys = (np.arange(scores[axis]) * strides[axis] for axis in (0, -2, -1))
        return cls(given, [samples, head, queries, keys])


@dataclass(eq=False)
class Attention(Fusion):
    queries: Operand
    keys: Operand
    values: Operand
    scores: tuple[int, ...]  # their shape
    scale: float
    bias: Numbers
    gain: Numbers

    kind = "attention"

    def _buffers(self) -> list[Buffer]:
        numbers = [each.given for each in (self.bias, self.gain) if isinstance(each.given, Buffer)]
        return [*self.queries.buffers, *self.keys.buffers, *self.values.buffers, *numbers]

    def _shared(self, threads: int, stages: int) -> int:
        keys, values = self.keys.width * 2 + 16, self.values.width * 2 + 16
        return stages * 64 * (keys + values) + threads // 2 * keys

    def tilings(self, count: int, hardware: Hardware) -> list[Tiling]:
        *_, queries, keys = self.scores
        heads, tiles = count * math.prod(self.scores[1:-2]), ceil_div(keys, 64)

        def cycles(threads: int, stages: int) -> float:
            blocks = ceil_div(heads * ceil_div(queries, threads // 2), hardware.processors)
            return float(blocks * (threads / 128 + 0.3) + (0.2 if blocks > 2 else -0.01) * stages + 16 / threads)

        found = {(threads, min(stages, tiles)) for threads in (64, 128, 224, 256) for stages in (2, 4)}
        fitting = [each for each in sorted(found) if self._shared(*each) <= hardware.shared]
        return [("attention", *each) for each in sorted(fitting, key=lambda each: cycles(*each))]

    def write(self, tiling: Tiling, hardware: Hardware) -> Variant:
        source, (_, threads, stages), heads = Source(self.outputs), tiling, math.prod(self.scores[1:-2])
        source.define(HEADS=heads, QUERIES=self.scores[-2], KEYS=self.scores[-1], DK=self.keys.width)
        source.define(DV=self.values.width, SCALE=f"({float_literal(self.scale)})", THREADS=threads, STAGES=stages)
        for name, operand in {"Queries": self.queries, "Keys": self.keys, "Values": self.values}.items():
            source.operand(name, operand)
        registers = 64 + self.keys.width // 4 + self.values.width // 2 + 24 * bool(self.bias.offsets)
        source.define(RESIDENT=max(hardware.resident(threads, registers, self._shared(threads, stages)), 1))
        source.numbers("Bias", *self.bias)
        source.numbers("Gain", *self.gain)
        blocks = heads * ceil_div(self.scores[-2], threads // 2)
        return source.finish(["attention"], lambda count: [count * blocks], self._shared(threads, stages))
