"""Models that load upstream checkpoints as they are."""

import pkgutil
import sys

from . import models
from .factory import create, load
from .models.yolo import register_block
from .registry import names
from .uint8 import with_uint8_input

__all__ = ["create", "load", "names", "register_block", "with_uint8_input"]

# `zoo.FAMILY` is a released path to `zoo.models.FAMILY`. A file of that name here exports the family itself.
for _family in set(models.FAMILIES) - {module.name for module in pkgutil.iter_modules(__path__)}:
    globals()[_family] = sys.modules[f"{__name__}.{_family}"] = getattr(models, _family)
