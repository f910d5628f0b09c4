"""Build an engine from your own model, with the options of the zoo's commands."""

import argparse
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import command
from ..checkpoints import read_checkpoint
from ..core.paths import as_path
from ..core.signature import Dim, Input, host_inputs, split_batch
from ..errors import ArgumentError, CalibrationError
from ..nn import Module, Parameter, tree
from . import user_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="FILE.py:NAME",
        help="a model, ours or torch's, its class, a function that returns it, or one of tensors",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE[/DTYPE]",
        help="one for each input, such as image=batch,3,224,224 or ids=batch,length/int64",
    )
    add("--dim", action="append", default=[], metavar="NAME=SIZE", help="a size besides batch, such as length=1:64:512")
    add("--reference", metavar="FILE.py:NAME", help="the torch model for --verify, which gets the same weights")
    add("--sample", metavar="FILE", help="a .npy or .npz file of inputs for --verify (default: noise)")
    command.add_options(parser)


def run(args: argparse.Namespace) -> None:
    inputs = _inputs(args)
    model = user_code.create(args.model)
    if (rename := command.renaming(args)) and not args.weights:
        raise ArgumentError("--drop and --rename change the keys of --weights, which is missing")
    if args.entry and not args.weights:
        raise ArgumentError("--entry chooses a part of --weights, which is missing")
    if (args.weights or args.random_weights) and not tree.is_module(model):
        raise ArgumentError(f"only a Module takes weights, but {args.model} gives a {type(model).__name__}")
    if args.weights and isinstance(model, Module):
        model.load(args.weights, entry=args.entry, rename=rename)
    elif args.weights:
        checkpoint = read_checkpoint(args.weights, entry=args.entry)
        tree.fill(model, checkpoint.renamed(rename) if rename else checkpoint)
    modules = [module for _, module in tree.walk(model)] if tree.is_module(model) else []
    for module in modules:
        if tree.is_torch(module):
            module.eval()
        elif args.random_weights:
            module.init_random()
    args.build |= not (args.summary or args.verify or args.bench or args.profile)
    only_looks = not (args.build or args.output or args.verify or args.bench or args.profile)
    weights = [held.tensor for held in tree.tensors(model) if held.is_parameter] if modules and not only_looks else []
    if any(isinstance(weight, Parameter) and not weight.loaded for weight in weights):
        raise ArgumentError(f"{args.model} has no weights yet; pass --weights FILE, or --random-weights to time it")
    if not (args.weights or args.random_weights or all(isinstance(weight, Parameter) for weight in weights)):
        print(f"With no --weights, torch's modules have those that {args.model} gave them", file=sys.stderr)
    itself = (lambda: model) if tree.is_torch(model) else None
    command.execute(
        args,
        model,
        inputs,
        name=args.model.rpartition(":")[2],
        batches=_batches,
        reference=(lambda: _reference(args.reference, model)) if args.reference else itself,
        sample=host_inputs(inputs, *split_batch(_arrays(Path(args.sample)))) if args.sample else None,
    )


def _inputs(args: argparse.Namespace) -> list[Input]:
    if not args.input:
        raise ArgumentError("declare each of the model's inputs, as in --input image=batch,3,224,224")
    sizes: dict[str, int | Dim] = {"batch": command.dim("batch", args.batch)}
    sizes |= {name: command.dim(name, size) for name, _, size in (text.partition("=") for text in args.dim)}
    inputs, used = [], set()
    for text in args.input:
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
        inputs.append(
            Input(name, [int(axis) if axis.isdecimal() else sizes[axis] for axis in axes], dtype or "float32")
        )
    if unused := [name for name, size in sizes.items() if name not in used and (name, size) != ("batch", 1)]:
        raise ArgumentError(f"no --input has the size {unused[0]!r}; use it as in --input x={unused[0]},16")
    return inputs


def _reference(target: str, model: Any) -> Any:
    reference = user_code.create(target)
    if tree.is_module(model) and tree.is_torch(reference):
        try:
            reference.load_state_dict(tree.state(model))
        except RuntimeError as error:
            raise ArgumentError(f"the model's weights don't fit {target}: {error}") from None
    return reference


def _arrays(path: Path) -> Any:
    """The array of a .npy file, or the arrays of a .npz file by input name."""
    try:
        with as_path(path).open("rb") as file:
            data = np.load(file)
            return data if isinstance(data, np.ndarray) else dict(data)
    except OSError as error:
        raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(f"{path} is no .npy or .npz file of numbers, or it is damaged") from None


def _batches(folder: Path) -> Iterator[Any]:
    paths = sorted(path for path in folder.iterdir() if path.suffix in (".npy", ".npz"))
    if not paths:
        raise CalibrationError(f"{folder} holds no .npy or .npz files; save one batch of real inputs in each")
    return map(_arrays, paths)
