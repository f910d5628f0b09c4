"""`td.fx` as a module that can be imported."""

from typing import TYPE_CHECKING

from .compat.fx import *  # noqa: F403
from .compat.fx import __all__ as __all__
from .errors import missing_from

if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
