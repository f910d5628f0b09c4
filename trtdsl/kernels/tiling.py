"""The ways to cut a product into tiles, and a rough model of their times, which chooses the few to measure.

The models' numbers are cycles, fitted to measurements on an H200.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from ..ops.conv_layer import Geometry
from .formulas import Formula
from .fusion import POINT, Tiling, aligned, ceil_div, varied
from .source import Hardware

SLAB = 2048  # compute-sanitizer takes an operand of wgmma to be so many bytes in a row, so there is room for that


class Effort(NamedTuple):
    """How many of each a formula has."""

    lines: int
    vectors: int
    operands: int

    @classmethod
    def of(cls, formula: Formula) -> "Effort":
        return cls(len(formula.lines), len(formula.vectors), len(formula.operands))


@dataclass(frozen=True)
class Problem:
    geometry: Geometry
    made: tuple[int, ...]
    chunks: int
    width: int
    prologue: Effort
    epilogue: Effort
    is_picture: bool = False
    tabulated: bool = False  # whether the input has so many parts that a block looks them up in a table

    @property
    def rows(self) -> int:
        return math.prod(self.made)

    @property
    def depth(self) -> int:
        """In chunks."""
        return math.prod(self.geometry.kernel) * self.chunks

    @property
    def fits_a_patch(self) -> bool:
        return self.depth <= 160 and self.chunks <= 32 and not self.prologue.lines


def multiplying(columns: int, hardware: Hardware) -> float:
    """The cycles for 64 rows and two chunks. Narrow tiles wait for shared memory."""
    return max(columns / 2, 24 + columns / 4) * (1.25 if hardware.has_wgmma else 2.5)


def _ending(problem: Problem, columns: int) -> float:
    """The epilogue's cycles for 64 rows of one column. Tiles that start within a sector of memory take longer."""
    return (
        1.3
        + problem.epilogue.lines
        + 0.8 * problem.epilogue.operands
        + 4 * (columns % 16 > 0 and columns < problem.width)
    )


@dataclass(frozen=True)
class Gemm:
    """The settings of gemm.cuh."""

    problem: Problem
    columns: int
    groups: int
    slabs: int
    teams: int
    ranks: int
    stages: int

    @property
    def rows(self) -> int:
        return 64 * self.groups * self.slabs

    @property
    def threads(self) -> int:
        return 128 * self.groups * self.teams

    @property
    def tiles(self) -> int:
        return ceil_div(self.problem.depth, 8 * self.teams * self.ranks)

    @property
    def steps(self) -> int:
        return min(ceil_div(self.problem.depth, 2), 4)

    @property
    def stage(self) -> int:
        return aligned(self.rows * 128 * (1 + self.problem.prologue.operands) + self.steps * self.columns * 32, 1024)

    @property
    def ring(self) -> int:
        sums = self.rows * (self.columns // 32 + (self.columns % 32).bit_count()) * 128
        return max(self.stages * self.stage, sums * (self.teams * self.ranks > 1))

    @property
    def places(self) -> list[int]:
        """Where the epilogue's vectors, the prologue's and the table of columns start, and where they end."""
        problem = self.problem
        sizes = problem.epilogue.vectors * self.columns * 4, problem.prologue.vectors * problem.chunks * 32
        table = problem.tabulated * problem.chunks * 16
        return list(itertools.accumulate(map(aligned, [self.teams * self.ring, *sizes, table])))

    @property
    def shared(self) -> int:
        return self.places[-1]

    @property
    def is_early(self) -> bool:
        """Whether the epilogue's operands are loaded before the product."""
        return self.slabs * self.columns * self.problem.epilogue.operands <= 128

    def overlaps(self, hardware: Hardware) -> bool:
        return hardware.has_wgmma and (self.stages == self.tiles or self.stages > 3)

    def ahead(self, hardware: Hardware) -> int:
        return self.tiles if self.stages == self.tiles else self.stages - 1 - self.overlaps(hardware)

    def resident(self, hardware: Hardware) -> int:
        operands = self.problem.epilogue.operands * (
            self.slabs * self.columns // 4 if self.is_early else 16 * self.slabs
        )
        other = 36 + 12 * self.slabs + 16 * bool(self.problem.prologue.lines) + 4 * min(self.teams * self.ranks, 8)
        return hardware.resident(self.threads, self.slabs * self.columns // 2 + operands + other, self.shared)

    def settings(self, hardware: Hardware) -> dict[str, Any]:
        found = dict(zip(("VECTORS_AT", "FACTORS_AT", "COLUMNS_AT"), self.places))
        found |= {"BN": self.columns, "SLABS": self.slabs, "TEAMS": self.teams, "RANKS": self.ranks}
        found |= {"THREADS": self.threads, "RESIDENT": self.resident(hardware), "TILES": self.tiles}
        found |= {"STAGES": self.stages, "STAGE": self.stage, "RING": self.ring, "AHEAD": self.ahead(hardware)}
        cached = self.problem.depth > self.problem.chunks and self.problem.chunks <= 8
        flags = {"OVERLAP": self.overlaps(hardware), "EARLY": self.is_early, "TABULATED": self.problem.tabulated}
        return found | flags | {"CACHED": cached}

    def cycles(self, count: int, hardware: Hardware) -> float:
        problem, slices, rows = self.problem, self.teams * self.ranks, count * self.problem.rows
        blocks = ceil_div(rows, self.rows) * ceil_div(problem.width, self.columns) * self.ranks
        share = blocks / (hardware.processors * (1 if self.ranks < 4 else 0.91))  # clusters leave some idle
        loads = min(self.rows, rows) * (1 + problem.prologue.operands) * min(problem.depth, 8) * 16
        products = self.rows / 64 * self.steps * multiplying(self.columns, hardware)
        turn = math.hypot((loads + self.columns * self.steps * 32) / 70, products) * self.teams
        issuing = 100 + self.slabs * (62 + 560 * bool(problem.prologue.lines))
        alone = math.hypot(turn / 2, issuing) + (0 if self.stages == self.tiles else 430 / self.ahead(hardware))
        ending = self.slabs * self.columns * (_ending(problem, self.columns) / slices + 10 * (slices > 1))
        ending += 220 + 500 * (self.ranks > 1)
        latency = 140 + self.tiles * alone + 1.8 * ending + 400 * (self.ranks > 1)
        busy = (share + math.ceil(share)) / 2 * (self.tiles * turn + ending * self.groups * self.teams)
        return math.hypot(busy, math.ceil(share / self.resident(hardware)) * latency)


@dataclass(frozen=True)
class Patch:
    """The settings of patch.cuh. A picture's columns are counted in chunks of two pixels."""

    problem: Problem
    columns: int
    groups: int
    slabs: int

    @property
    def is_folded(self) -> bool:
        """Whether the pixels are taken as a picture that is one tile wide, as those of a 1×1 convolution can be."""
        is_point = self.problem.geometry == POINT and not self.problem.is_picture
        return is_point and self.problem.rows % (8 * self.slabs) == 0

    @property
    def made(self) -> tuple[int, ...]:
        return (self.problem.rows // (8 * self.slabs), 8 * self.slabs) if self.is_folded else self.problem.made

    @property
    def spacing(self) -> int:
        return 2 if self.problem.is_picture and self.problem.geometry.stride[1] % 2 == 0 else 1

    @property
    def taps(self) -> list[range]:
        """The rows and the columns under the first pixel."""
        (height, width), (down, across) = self.problem.geometry.kernel, self.problem.geometry.dilation
        if self.problem.is_picture:
            width, across = ceil_div(width, 2), 2 // self.spacing
        return [range(0, height * down, down), range(0, width * across, across)]

    @functools.cached_property
    def layout(self) -> dict[str, int]:
        (down, across), (rows, columns) = self.problem.geometry.stride, self.taps
        fields = across // self.spacing
        height, width = 7 * down + rows[-1] + 1, (8 * self.slabs - 1) * fields + columns[-1] + 1
        pitch = ceil_div(width, fields)
        area = aligned(fields * height * pitch, 8)
        return {"PH": height, "PW": width, "FIELDS": fields, "PITCH": pitch, "AREA": area, "SPACING": self.spacing}

    @property
    def offsets(self) -> list[int]:
        """Of each tap within a patch, in pixels."""
        height, _, fields, pitch, *_ = self.layout.values()
        return [(x % fields * height + y) * pitch + x // fields for y, x in itertools.product(*self.taps)]

    @property
    def steps(self) -> int:
        return ceil_div(math.prod(map(len, self.taps)) * stored(self.problem.chunks), 2)

    @property
    def tiles(self) -> int:
        return int(ceil_div(self.made[0], 8) * ceil_div(self.made[1], 8 * self.slabs))

    @property
    def places(self) -> list[int]:
        """Where the epilogue's vectors and the patches start, and where they end."""
        patches = self.groups * self.layout["AREA"] * stored(self.problem.chunks) * 16
        sizes = self.steps * self.columns * 32, aligned(self.problem.epilogue.vectors * self.columns * 4), patches
        return list(itertools.accumulate(sizes))

    @property
    def shared(self) -> int:
        return self.places[-1] + SLAB

    def resident(self, hardware: Hardware) -> int:
        registers = (
            self.slabs * self.columns * (2 + self.problem.epilogue.operands) // 4 + 48 + 16 * self.problem.is_picture
        )
        return hardware.resident(128 * self.groups, registers, self.shared)

    def settings(self, hardware: Hardware) -> dict[str, Any]:
        vectors, patches, end = self.places
        offsets = [*sorted(self.offsets), max(self.offsets)]
        found = {"VECTORS_AT": vectors, "PATCHES_AT": patches, "PATCH": (end - patches) // self.groups}
        found |= {"BN": self.columns, "SLABS": self.slabs, "THREADS": 128 * self.groups, "STEPS": self.steps}
        found |= {"RESIDENT": self.resident(hardware), "RANKS": 1, "CACHED": self.problem.chunks % 2}
        found |= dict(zip(("IH", "IW", "OH", "OW"), self.made * 2)) if self.is_folded else {}
        return found | self.layout | {"OFFSETS": f"{{{', '.join(map(str, offsets))}}}"}

    def cycles(self, count: int, hardware: Hardware) -> float:
        problem, across = self.problem, ceil_div(self.problem.width, self.columns)
        most = max(hardware.processors * self.resident(hardware) // across, 1)
        blocks = min(ceil_div(count * self.tiles, self.groups), most)
        each = ceil_div(blocks * across, hardware.processors)
        chunks = self.layout["PH"] * self.layout["PW"] * problem.chunks
        loading = chunks / 128 * (60 if problem.is_picture else 25)
        ending = self.slabs * self.columns / 2 * (3 + 1.5 * problem.epilogue.lines) + 100
        products = self.slabs * self.steps * multiplying(self.columns, hardware)
        turn = max(products, loading + ending, (chunks * 16 + self.slabs * self.columns * 128) / 30)
        tiles = ceil_div(count * self.tiles, blocks)
        latency = ceil_div(tiles, self.groups) * (1200 + products + 2 * (loading + ending))
        return float(600 + each * self.steps * self.columns / 2 + math.hypot(each * tiles * turn, latency))


def stored(chunks: int) -> int:
    """How many chunks a pixel has in planes.cuh."""
    return 1 if chunks == 1 else aligned(chunks, 2)


def widths(width: int) -> set[int]:
    """The narrowest tiles that cover the channels as often as some usual width does."""
    return {
        min(aligned(ceil_div(width, ceil_div(width, most)), n), width)
        for n in (8, 16)[: 1 + (width > 32)]
        for most in (8, 16, 32, 48, 64, 96, 128, 192, 256)
    }


def _gemms(problem: Problem, hardware: Hardware) -> Iterator[Gemm]:
    shapes = [(groups, slabs, 1, 1) for groups, slabs in ((1, 1), (1, 2), (2, 1), (2, 2))]
    ranks = (1, 2, 4, 8) if hardware.has_clusters else (1,)
    shapes += [(1, 1, teams, each) for teams in (1, 2, 4) for each in ranks if 1 < teams * each <= 16]
    shapes += [(2, 1, 1, each) for each in ranks[1:]]
    for columns, shape in itertools.product(widths(problem.width), shapes):
        least = Gemm(problem, columns, *shape, 1)
        if least.tiles * 8 * (least.teams * least.ranks - 1) >= problem.depth:
            continue  # a slice would be empty
        spare = least.shared - least.teams * least.ring
        fitting = {(hardware.room(blocks) - spare) // least.teams // least.stage for blocks in (1, 2, 3, 4)}
        for stages in {min(most, least.tiles, 12) for most in fitting}:
            if stages >= min(least.tiles, 2):
                yield Gemm(problem, columns, *shape, stages)


def _patches(problem: Problem) -> Iterator[Patch]:
    if problem.is_picture or problem.fits_a_patch:
        for settings in itertools.product(widths(problem.width), (1, 2, 3, 4), (1, 2, 4)):
            yield Patch(problem, *settings)


@functools.lru_cache(maxsize=256)
def ranked(problem: Problem, count: int, hardware: Hardware) -> list[Tiling]:
    found: list[Gemm | Patch] = [*_patches(problem), *(() if problem.is_picture else _gemms(problem, hardware))]
    fitting = (each for each in found if each.resident(hardware))
    return varied(
        {
            (type(each).__name__.lower(), *(getattr(each, field.name) for field in fields(each)[1:])): each.cycles(
                count, hardware
            )
            for each in fitting
        }
    )
