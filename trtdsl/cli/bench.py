"""Time a plan from any tool on the GPU."""

import argparse
import re

from .. import cuda, display
from ..core.signature import Dim, Input, dims_of, with_ranges
from ..errors import ArgumentError
from ..runtime import load
from ..runtime.timing import sample_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", help="the engine's file")
    add(
        "--size",
        action="append",
        default=[],
        metavar="DIM=N",
        help="a dynamic size, such as batch=32 (default: its opt); may be repeated",
    )
    add("--profile", action="store_true", help="also time each fused layer")
    add("--device", type=int, default=0, metavar="INDEX", help="the GPU to use (default: 0)")
    add("--allow-code", action="store_true", help="run the modules, plugin libraries and host code that the file needs")


def run(args: argparse.Namespace) -> None:
    engine = load(args.plan, args.device, allow_code=args.allow_code)
    arrays = sample_inputs(_sized(engine.inputs, args.size))
    print(f"{engine}\nOn {cuda.device(args.device)}:")
    print(display.speed(engine.inputs, arrays, engine.benchmark(*arrays)))
    if args.profile:
        print(engine.profile(*arrays))


def _sized(inputs: list[Input], wishes: list[str]) -> list[Input]:
    """The inputs, with each wanted size as its Dim's `opt`."""
    dims = {dim.name: dim for dim in dims_of(inputs)}
    for wish in wishes:
        match = re.fullmatch(r"(.+)=(\d+)", wish)
        if not match or match[1] not in dims:
            raise ArgumentError(f"--size takes DIM=N, but got {wish!r}; the Dims here are {', '.join(dims) or 'none'}")
        dim, size = dims[match[1]], int(match[2])
        if not dim.min <= size <= dim.max:
            raise ArgumentError(f"this engine takes {dim} in {dim.min}..{dim.max}, but got {size}")
        dims[dim.name] = Dim(dim.name, dim.min, size, dim.max)
    return with_ranges(inputs, dims.values())
