"""Build an engine from your own model or an ONNX file, with the options of the zoo's commands."""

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
from ..core.signature import Input, host_inputs, split_batch
from ..errors import ArgumentError, CalibrationError
from ..frontends import onnx
from ..nn import Module, Parameter, tree
from . import shapes, user_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="FILE.py:NAME",
        help="a model, ours or torch's, its class, a function that returns it, one of tensors, or an .onnx file",
    )
    shapes.add_arguments(parser)
    add(
        "--node",
        action="append",
        default=[],
        metavar="OPERATOR=FILE.py:NAME",
        help="the custom node, plugin or function that computes an operator of an ONNX file; may be repeated",
    )
    add("--reference", metavar="FILE.py:NAME", help="the torch model for --verify, which gets the same weights")
    add("--sample", metavar="FILE", help="a .npy or .npz file of inputs for --verify (default: noise)")
    command.add_options(parser)


def run(args: argparse.Namespace) -> None:
    args.build |= not (args.summary or args.verify or args.bench or args.profile)
    batch = command.dim("batch", args.batch)
    if args.model.lower().endswith(".onnx"):
        _from_onnx(args, shapes.inputs(args, batch, onnx.inputs_of(args.model)))
    elif args.node:
        raise ArgumentError("--node is for the operators of an .onnx file; in a model, call the node as a layer")
    elif not args.input:
        raise ArgumentError("declare each of the model's inputs, as in --input image=batch,3,224,224")
    else:
        _from_code(args, shapes.inputs(args, batch))


def _from_onnx(args: argparse.Namespace, inputs: list[Input]) -> None:
    if args.weights or args.random_weights or args.entry or args.drop or args.rename:
        raise ArgumentError(
            "an ONNX file holds its own weights, so leave out --weights and the options that go with it"
        )
    if wrong := [text for text in args.node if "=" not in text]:
        raise ArgumentError(f"--node takes OPERATOR=FILE.py:NAME, such as MyOp=nodes.py:MyNode, but got {wrong[0]!r}")
    nodes = {name: user_code.find(target) for name, _, target in (text.partition("=") for text in args.node)}
    _execute(args, args.model, inputs, Path(args.model).stem, nodes)


def _from_code(args: argparse.Namespace, inputs: list[Input]) -> None:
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
    only_looks = not (args.build or args.output or args.verify or args.bench or args.profile)
    weights = [held.tensor for held in tree.tensors(model) if held.is_parameter] if modules and not only_looks else []
    if any(isinstance(weight, Parameter) and not weight.loaded for weight in weights):
        raise ArgumentError(f"{args.model} has no weights yet; pass --weights FILE, or --random-weights to time it")
    if not (args.weights or args.random_weights or all(isinstance(weight, Parameter) for weight in weights)):
        print(f"With no --weights, torch's modules have those that {args.model} gave them", file=sys.stderr)
    _execute(args, model, inputs, args.model.rpartition(":")[2])


def _execute(args: argparse.Namespace, model: Any, inputs: list[Input], name: str, nodes: Any = None) -> None:
    itself = (lambda: model) if tree.is_torch(model) else None
    command.execute(
        args,
        model,
        inputs,
        name=name,
        nodes=nodes,
        batches=_batches,
        reference=(lambda: _reference(args.reference, model)) if args.reference else itself,
        sample=host_inputs(inputs, *split_batch(_arrays(Path(args.sample)))) if args.sample else None,
    )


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
