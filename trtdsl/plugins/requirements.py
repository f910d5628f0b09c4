"""Making sure that the custom nodes and plugins of a saved engine are there."""

from collections.abc import Sequence
from typing import Any

from .kernel import Kernel


def satisfy(kernels: Sequence[Kernel], plugins: Sequence[dict[str, Any]], allow_code: bool) -> list[Kernel]:
    """The kernels, ready to run. Raises PluginError, naming what is missing."""
    return [kernel.bound(allow_code) for kernel in kernels]
