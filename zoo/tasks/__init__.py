"""What the commands do before and after a model. A model's spec names a module here, which has a class `Task`."""

import importlib

from ..models.spec import ModelSpec
from .base import Base


def task_class(spec: ModelSpec) -> type[Base]:
    return importlib.import_module(f"{__name__}.{spec.task}").Task
