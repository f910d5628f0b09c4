"""`trtdsl.nn.functional` under its short name."""

from typing import TYPE_CHECKING

from .errors import missing_from
from .nn.functional import *  # noqa: F403
from .nn.functional import __all__ as __all__

if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = missing_from(__name__)
