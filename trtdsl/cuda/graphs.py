"""Making captured graph nodes independent of the host memory that they were captured with."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import Device, check, driver
from .memory import pinned

_ALIGNMENT = 64


def _is_on_device(kind: Any, address: int) -> bool:
    cu = driver()
    if kind == cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED:  # the query fails for pageable memory
        failure, kind = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        return not failure and int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)
    return bool(kind == cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """A caller's capture may be of the kind that forbids allocations."""
    cu = driver()
    before = check(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(before)


def detach(nodes: Sequence[Any], device: Device) -> list[np.ndarray] | None:
    """Points the copies from the host at a snapshot of their bytes, and returns what has to outlive the graph.

    A kernel's arguments are stored in its node, but a copy reads its source anew on each launch. None means that
    some node may need the host in another way.
    """
    cu, uploads = driver(), []
    kinds = cu.CUgraphNodeType
    harmless = kinds.CU_GRAPH_NODE_TYPE_KERNEL, kinds.CU_GRAPH_NODE_TYPE_MEMSET, kinds.CU_GRAPH_NODE_TYPE_EMPTY
    for node in nodes:
        if (kind := check(cu.cuGraphNodeGetType(node))) in harmless:
            continue
        if kind != kinds.CU_GRAPH_NODE_TYPE_MEMCPY:
            return None
        copy = check(cu.cuGraphMemcpyNodeGetParams(node))
        if not _is_on_device(copy.dstMemoryType, int(copy.dstDevice)):
            return None
        if not _is_on_device(copy.srcMemoryType, int(copy.srcDevice)):
            if copy.Height * copy.Depth > 1 or copy.srcXInBytes:
                return None
            uploads.append((node, copy))
    if not uploads:
        return []
    with relaxed():
        snapshot = pinned([sum(copy.WidthInBytes + _ALIGNMENT for _, copy in uploads)], "uint8", device.index)
        address = snapshot.ctypes.data
        for node, copy in uploads:
            field = "srcHost" if copy.srcMemoryType == cu.CUmemorytype.CU_MEMORYTYPE_HOST else "srcDevice"
            ctypes.memmove(address, int(getattr(copy, field)), copy.WidthInBytes)
            setattr(copy, field, address)
            check(cu.cuGraphMemcpyNodeSetParams(node, copy))
            address += -(-copy.WidthInBytes // _ALIGNMENT) * _ALIGNMENT
    return [snapshot]
