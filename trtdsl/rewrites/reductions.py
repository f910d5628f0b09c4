"""Rewrites of reductions."""

from collections.abc import Callable
from typing import Any

from ..graph import Graph, Tensor


def staged_mean(network: Graph, raw: Any, op: Any, axes: int, keep: bool) -> Callable[[], Tensor] | None:
    return None
