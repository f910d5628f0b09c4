"""What a rewrite of one node returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...graph import Node, Tensor


class Match(NamedTuple):
    emit: Callable[[], Tensor]  # the node's result, in the other form
    absorbs: Sequence[Node] = ()  # earlier nodes whose work that form does too
