"""From the options to a loaded model, its network and its engine."""

import argparse
from collections.abc import Collection
from typing import Any, NamedTuple

import trtdsl as td
from trtdsl import nn
from trtdsl.command import execute, renaming

from .. import factory
from ..tasks import task_of
from ..tasks.base import Base
from ..tasks.images import ImageTask
from ..tasks.info import ModelInfo
from . import arguments, references, saved

ACTIONS = ("build", "output", "summary", "verify", "bench", "profile")


class Loaded(NamedTuple):
    task: Base  # as the weights have shaped it
    model: nn.Module
    checkpoint: Any


def load(task: Base, given: Collection[str] = ()) -> Loaded:
    """`given` are the options that the user chose, which the model that the weights describe must have a use for."""
    args, checkpoint = task.args, None
    if args.random_weights:
        model, found = factory.create(task.name, **arguments.model_options(task)).init_random(), dict[str, Any]()
    else:
        checkpoint = factory.read(task.name, args.weights, args.entry, renaming(args))
        model, found = factory.restore(task.name, checkpoint, **arguments.model_options(task))
    source = str(args.weights or task.spec.weights) if checkpoint else ""
    task = task_of(task.name, args, ModelInfo.of(model, task.spec, source, found))
    arguments.check_use(task, given)
    if isinstance(task, ImageTask) and task.labels and task.info.num_classes:
        task.class_names()  # so that names which don't fit are never saved
    return Loaded(task, model, checkpoint)


def make(loaded: Loaded, sample: Any = None) -> tuple[td.Network, td.Engine | None]:
    """Traces the model, and does what the shared options ask for. --verify runs the arrays in `sample`."""
    task, model, args = loaded.task, loaded.model, loaded.task.args
    shared: dict[str, Any] = {"name": task.name, "batches": task.calibration, "sample": sample}
    if args.verify and not args.uint8:
        shared["reference"] = references.find(task.name, model, loaded.checkpoint, arguments.model_options(task))
    if args.build or args.output:
        shared["notes"] = saved.describe(task)
    if args.verify and (checked := task.comparable(model)) is not model:
        only_verify = argparse.Namespace(**vars(args) | {action: action == "verify" for action in ACTIONS})
        execute(only_verify, task.wrap(checked), task.inputs(), **shared)
        args = argparse.Namespace(**vars(args) | {"verify": False})
    result = execute(args, task.wrap(model), task.inputs(), **shared)
    return result.network, result.engine


def retrace(task: Base, network: td.Network, model: nn.Module | None = None) -> td.Network:
    """With the task's present sizes, or another form of the model, and the same calibration."""
    modules = dict(text.rsplit("=", 1) for text in task.args.module_precision)
    kept: dict[str, Any] = {"precision": network.precision, "calibration": network.calibration}
    return td.trace(
        network.model if model is None else task.wrap(model), *task.inputs(), module_precision=modules, **kept
    )


def engine_of(network: td.Network, args: argparse.Namespace, **options: Any) -> td.Engine:
    chosen = {option: getattr(args, option) for option in ("device", "workspace", "tune", "kernels")}
    chosen.update(cache=not args.no_cache, check=not args.no_check)
    return network.build(**chosen | options)
