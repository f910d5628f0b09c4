"""The most that a dynamic size can be, for operations that unroll a number of steps."""

from ..errors import UnsupportedError
from ..graph.sizes import Int


def largest(size: Int) -> int:
    """The greatest value of a size at the corners of the declared ranges."""
    if isinstance(size, int):
        return size
    values = [value for _, value in size.network.probe(size.now)]
    if not values or min(values) < 0:
        raise UnsupportedError("this operation needs sizes that follow from the shapes of the network's inputs")
    return max(values)


def bits(size: Int) -> int:
    """How many binary digits a size can have. The network asserts it, since a size may peak between the corners."""
    count = largest(size).bit_length()
    if not isinstance(size, int):
        size.network.require(size.tensor() < 2**count, f"a size is above {2**count - 1}, the most that was foreseen")
    return count
