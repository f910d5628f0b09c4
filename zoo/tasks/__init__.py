"""What happens before and after a model. A model's spec names a module here, which has a class `Task`."""

import argparse
import importlib

from .. import registry
from .base import Base
from .info import ModelInfo


def task_of(name: str, args: argparse.Namespace, info: ModelInfo | None = None) -> Base:
    """A model's task under the command's options. With no `info`, it is that of the model's usual weights."""
    spec = registry.find(name)
    info = info or ModelInfo(spec.preprocessing)
    module = "classification" if info.task == "classify" else spec.task
    return importlib.import_module(f"{__name__}.{module}").Task(name, spec, args, info)
