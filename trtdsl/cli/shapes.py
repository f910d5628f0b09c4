"""`--input` and `--dim`: a model's inputs on the command line."""

import argparse
from collections.abc import Mapping, Sequence

from .. import command
from ..core.signature import Dim, Input, dims_of
from ..errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE[/DTYPE]",
        help="one for each input, such as image=batch,3,224,224 or ids=batch,length/int64",
    )
    add("--dim", action="append", default=[], metavar="NAME=SIZE", help="a size besides batch, such as length=1:64:512")


def inputs(args: argparse.Namespace, batch: int | Dim, in_file: Sequence[Input] = ()) -> list[Input]:
    """Those of `--input`. An ONNX file's own inputs need none, since `--dim` takes the names of their axes."""
    sizes = {name: command.dim(name, size) for name, _, size in (text.partition("=") for text in args.dim)}
    sizes, used, types = {"batch": batch} | sizes, set[str](), {spec.name: spec.dtype.name for spec in in_file}
    found = [_parsed(text, sizes, types, used) for text in args.input]
    rest = [spec for spec in in_file if spec.name not in [given.name for given in found]]
    leading = [spec.shape[0] for spec in rest if spec.shape and isinstance(spec.shape[0], Dim)]
    names = {dim.name: dim.name for dim in dims_of(rest)} | {
        d.name: "batch" for d in leading[:1] if d.name not in sizes
    }
    if unknown := [name for name in names.values() if name not in sizes]:
        raise ArgumentError(
            f"the file's axis {unknown[0]!r} has no size; give it one, as in --dim '{unknown[0]}=1:64:512'"
        )
    for spec in rest:
        shape = [size if isinstance(size, int) else sizes[names[size.name]] for size in spec.shape]
        found.append(Input(spec.name, shape, spec.dtype))
    used.update(names.values())
    if unused := [name for name, size in sizes.items() if name not in used and (name, size) != ("batch", 1)]:
        if in_file:
            raise ArgumentError(
                f"the file has no dynamic axis for {unused[0]!r}; it takes {'; '.join(map(str, found))}"
            )
        raise ArgumentError(f"no --input has the size {unused[0]!r}; use it as in --input x={unused[0]},16")
    return found


def _parsed(text: str, sizes: Mapping[str, int | Dim], types: Mapping[str, str], used: set[str]) -> Input:
    name, equals, rest = text.rpartition("=")
    shape, _, dtype = rest.partition("/")
    axes = [axis.strip() for axis in shape.split(",") if axis.strip()]
    if not equals:
        raise ArgumentError(f"--input takes NAME=SHAPE, such as image=batch,3,224,224, but got {text!r}")
    if unknown := [axis for axis in axes if not axis.isdecimal() and axis not in sizes]:
        raise ArgumentError(
            f"the size {unknown[0]!r} of input {name!r} is no number and no --dim; "
            "part sizes with commas, and declare a dynamic one as in --dim length=1:64:512"
        )
    used.update(axes)
    return Input(name, [int(n) if n.isdecimal() else sizes[n] for n in axes], dtype or types.get(name, "float32"))
