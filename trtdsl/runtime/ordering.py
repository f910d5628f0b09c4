"""Making each of a plan's kernels wait for the one before it.

From Hopper on, a kernel may start while its predecessor still runs (programmatic dependent launch). RTX's convolutions
and matrix products read a fused operand, such as a residual, without waiting for it. Nothing says which have one.
"""

from collections.abc import Collection
from typing import Any

from ..backend import trt
from ..cuda import edges


def in_a_graph(graph: Any, earlier: Collection[int]) -> None:
    """Turns the early starts of a graph's nodes into plain dependencies, but for the `earlier` nodes."""
    for edge in edges.of(graph):
        if edge.data.type and edge.after not in earlier:
            edges.make_plain(graph, edge)


def without_a_graph(context: Any) -> None:
    """TensorRT has no switch for early starts, but a profiler's events between the layers prevent them."""

    class Silent(trt.IProfiler):
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            pass

    context.profiler = Silent()
    context.enqueue_emits_profile = False  # a report would make each call wait for the GPU
