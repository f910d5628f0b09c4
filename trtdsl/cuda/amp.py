"""`trtdsl.amp` under torch's older name."""

from typing import TYPE_CHECKING, Any

from .. import amp
from ..amp import custom_bwd, custom_fwd
from ..errors import missing_from

__all__ = ["autocast", "custom_bwd", "custom_fwd"]


class autocast(amp.autocast):
    """As `td.autocast("cuda")`, which does nothing."""

    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda")


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
