"""`trtdsl.nn.functional` under its short name."""

from .errors import missing_from
from .nn.functional import *  # noqa: F403
from .nn.functional import __all__ as __all__

__getattr__ = missing_from(__name__)
