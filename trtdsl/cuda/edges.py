"""A graph's dependencies, through the driver's own entry points.

cuda-bindings spells these calls differently for CUDA 12 and 13, and before 13.3.1 frees an edge's data too early.
"""

import ctypes
import functools
from typing import Any, NamedTuple

from . import check, driver

_WITH_EDGE_DATA = 12030  # the CUDA release whose form of each call we ask for
_Node = ctypes.c_void_p


class EdgeData(ctypes.Structure):
    """CUgraphEdgeData. A plain dependency is all zeros."""

    _fields_ = [(name, ctypes.c_ubyte) for name in ("from_port", "to_port", "type")] + [("rest", ctypes.c_ubyte * 5)]


class Edge(NamedTuple):
    before: int
    after: int
    data: EdgeData


@functools.cache
def _entry_point(name: str) -> Any:
    address, _ = check(driver().cuGetProcAddress(name.encode(), _WITH_EDGE_DATA, 0))
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


def _call(name: str, graph: Any, *arguments: Any) -> None:
    check((driver().CUresult(_entry_point(name)(ctypes.c_void_p(int(graph)), *arguments)),))


def of(graph: Any) -> list[Edge]:
    count = ctypes.c_size_t()
    _call("cuGraphGetEdges", graph, None, None, None, ctypes.byref(count))
    if not count.value:
        return []
    arrays = (_Node * count.value)(), (_Node * count.value)(), (EdgeData * count.value)()
    _call("cuGraphGetEdges", graph, *arrays, ctypes.byref(count))
    return [Edge(*parts) for parts in zip(*arrays)]


def make_plain(graph: Any, edge: Edge) -> None:
    """Has the later node wait until the earlier one has ended."""
    ends, one = (ctypes.byref(_Node(edge.before)), ctypes.byref(_Node(edge.after))), ctypes.c_size_t(1)
    _call("cuGraphRemoveDependencies", graph, *ends, ctypes.byref(edge.data), one)
    _call("cuGraphAddDependencies", graph, *ends, None, one)
