"""What `python -m zoo` does."""

import argparse
import dataclasses
from collections.abc import Sequence

import trtdsl as td
from trtdsl.command import guarded

from .. import registry
from ..predictor import Predictor
from ..tasks import task_of
from ..tasks.base import Base, span
from ..tasks.info import ModelInfo
from . import arguments, making, saved
from .evaluating import Evaluation
from .running import Run


def main(argv: Sequence[str] | None = None, name: str | None = None) -> int:
    return guarded(lambda: start(arguments.parser(name), argv))


def start(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int | None:
    args = parser.parse_args(argv)
    if args.name is None:
        return print(arguments.listing())
    # argparse fills in no default over an attribute that exists, so this tells what was typed.
    typed = parser.parse_args(argv, argparse.Namespace(**dict.fromkeys([*saved.SETTINGS, *arguments.EXTRAS])))
    return perform(args, {option for option, value in vars(typed).items() if value is not None})


def perform(args: argparse.Namespace, given: set[str]) -> int | None:
    arguments.check_use(task_of(args.name, args), given)
    acts = any(getattr(args, action) for action in making.ACTIONS)
    if not (acts or args.run or args.evaluate):
        raise td.ArgumentError(
            "say what to do: --build, --run INPUT, --evaluate FOLDER, --summary, --verify, --bench or --profile"
        )
    if acts and args.plan:
        raise td.ArgumentError("--plan goes with --run or --evaluate alone; --output says where --build saves")
    if args.run and args.evaluate:
        raise td.ArgumentError("give either --run or --evaluate")

    engine = None if acts else saved.find(args, given)
    if args.no_nms and (args.run or args.evaluate):
        raise td.ArgumentError("--run and --evaluate need what NMS keeps, so they can't use --no-nms or its engines")
    if args.random_weights:
        print("The weights are random, so the results mean nothing")
    # Before any download or build, so that a mistyped path costs neither.
    task = task_of(args.name, args)
    job = Run(task) if args.run else Evaluation(task, given) if args.evaluate else None
    if engine and job and td.has_gpu() and job.can_use_saved_engine:
        notes = engine.notes["zoo"]
        task = task_of(args.name, args, ModelInfo.from_notes(notes, registry.find(args.name)))
        task.restore(notes)
        task = job.prepare(task)
        return job.perform(task, Predictor._of(task, engine))

    loaded = making.load(task, given)
    if engine and (names := engine.notes["zoo"].get("model", {}).get("names")):  # those of an earlier --labels
        loaded.task.info = dataclasses.replace(loaded.task.info, names=names)
    if not args.random_weights:
        found = (f"{option}={value}" for option, value in loaded.task.info.found.items())
        print(", ".join([f"Loaded {args.weights or task.spec.weights}", *found]))
    task = job.prepare(loaded.task) if job else loaded.task
    network, engine = making.make(loaded, sample=job and job.sample(task))
    if not job:
        return None
    if task.options() != loaded.task.options():
        network, engine = making.retrace(task, network, making.load(task).model), None
    return job.perform(task, predictor(task, network, engine, job.count))


def predictor(task: Base, network: td.Network, engine: td.Engine | None, count: int) -> Predictor:
    if td.has_gpu():
        return Predictor._of(task, engine or making.engine_of(network, task.args))
    print("There is no GPU, so this runs on the simulator, not on an engine")
    if span(task.batch)[0] > count:  # filling the batch up would only cost time and memory
        task.batch = count
        network = making.retrace(task, network)
    return Predictor._of(task, network.simulate)
