"""Models that load upstream checkpoints as they are."""

import importlib
import pkgutil
import sys
from typing import TYPE_CHECKING, Any

from . import models
from .factory import create, load
from .models.yolo import register_block
from .registry import names
from .uint8 import with_uint8_input

__all__ = ["Predictor", "Result", "build", "create", "load", "names", "register_block", "with_uint8_input"]

if TYPE_CHECKING:
    from .command.building import build
    from .predictor import Predictor
    from .results import Result
else:
    # A program that only wants a model doesn't pay for importing these.
    _LATE = {"build": ".command.building", "Predictor": ".predictor", "Result": ".results"}

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LATE[name], __name__), name)


# `zoo.FAMILY` is a released path to `zoo.models.FAMILY`. A file of that name here exports the family itself.
for _family in set(models.FAMILIES) - {module.name for module in pkgutil.iter_modules(__path__)}:
    globals()[_family] = sys.modules[f"{__name__}.{_family}"] = getattr(models, _family)
