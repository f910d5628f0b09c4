"""What `python -m zoo` does."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

import trtdsl as td
from trtdsl import nn
from trtdsl.command import execute, guarded

from .. import factory, registry
from ..tasks import task_class
from ..tasks.base import Base, span
from . import arguments, saved

ACTIONS = ("build", "output", "summary", "verify", "bench", "profile")


def main(argv: Sequence[str] | None = None, name: str | None = None) -> int:
    return guarded(lambda: start(arguments.parser(name), argv))


def start(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> None:
    args = parser.parse_args(argv)
    if args.name is None:
        return print(arguments.listing())
    # argparse fills in no default over an attribute that exists, so this tells what was typed.
    typed = parser.parse_args(argv, argparse.Namespace(**dict.fromkeys([*saved.SETTINGS, *arguments.EXTRAS])))
    return perform(args, {option for option, value in vars(typed).items() if value is not None})


def perform(args: argparse.Namespace, given: set[str]) -> None:
    spec = registry.find(args.name)
    kind = task_class(spec)
    if unused := given.intersection(arguments.EXTRAS).difference(kind.extras):
        raise td.ArgumentError(f"{args.name} has no use for {arguments.flag(min(unused))}")
    acts = any(getattr(args, action) for action in ACTIONS)
    if not acts and not args.run:
        raise td.ArgumentError("say what to do: --build, --run INPUT, --summary, --verify, --bench or --profile")
    if acts and args.plan:
        raise td.ArgumentError("--plan goes with --run alone; --output says where --build saves")
    args.size = args.size or str(spec.preprocessing.size)

    engine = None if acts else saved.find(args, given)
    if args.random_weights:
        print("The weights are random, so the results mean nothing")
    task = kind(args.name, spec, args)
    for _ in task.read(args.run) if args.run else ():  # so that a mistyped path doesn't cost a download and a build
        pass
    if engine and td.has_gpu():
        notes = engine.notes["zoo"]
        task.preprocessing, task.found = (
            dataclasses.replace(spec.preprocessing, **notes["preprocessing"]),
            notes["found"],
        )
        return task.report(task.results(engine, args.run))

    network, engine = make(task, load(task))
    if not args.run:
        return None
    if not td.has_gpu():
        print("There is no GPU, so this runs on the simulator, not on an engine")
        if span(task.batch)[0] > len(args.run):  # filling the batch up would only cost time and memory
            network = with_batch(task, network, len(args.run))
    elif engine is None:
        engine = network.build(
            cache=not args.no_cache,
            device=args.device,
            workspace=args.workspace,
            tune=args.tune,
            kernels=args.kernels,
            check=not args.no_check,
        )
    return task.report(task.results(engine if td.has_gpu() else network.simulate, args.run))


def with_batch(task: Base, network: td.Network, batch: int) -> td.Network:
    task.batch, modules = batch, dict(text.rsplit("=", 1) for text in task.args.module_precision)
    kept: dict[str, Any] = {"precision": network.precision, "calibration": network.calibration}
    return td.trace(network.model, *task.inputs(), module_precision=modules, **kept)


def load(task: Base) -> nn.Module:
    """The model with its weights. The task learns what they tell of the classes and the preprocessing."""
    args = task.args
    if args.random_weights:
        return factory.create(task.name, **task.options()).init_random()
    state, source = factory.read(task.name, args.weights, args.entry), args.weights or task.spec.weights
    model, task.found = factory.restore(task.name, state, **task.options())
    task.adapt_preprocessing(str(source), model)
    print(", ".join([f"Loaded {source}", *(f"{option}={value}" for option, value in task.found.items())]))
    return model


def make(task: Base, model: nn.Module) -> tuple[td.Network, td.Engine | None]:
    """Traces the model, and does what the shared options ask for."""
    args = task.args
    preprocessing = {field: getattr(task.preprocessing, field) for field in ("resize", "interpolation", "mean", "std")}
    shared: dict[str, Any] = {
        "name": task.name,
        "batches": task.calibration,
        "reference": task.reference(model),
        "sample": next(task.batches(task.read(args.run)))[1] if args.verify and args.run else None,
    }
    if args.build or args.output:
        shared["notes"] = saved.describe(args, preprocessing=preprocessing, found=task.found)
    if args.verify and (checked := task.comparable(model)) is not model:
        only_verify = argparse.Namespace(**vars(args) | {action: action == "verify" for action in ACTIONS})
        execute(only_verify, task.wrap(checked), task.inputs(), **shared)
        args = argparse.Namespace(**vars(args) | {"verify": False})
    result = execute(args, task.wrap(model), task.inputs(), **shared)
    return result.network, result.engine
