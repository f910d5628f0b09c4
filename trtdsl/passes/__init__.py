"""What happens to a network between tracing and building.

A pass reads the `View`, and calls its `replace`. It never changes a layer but for its inputs, so what it replaces
stays in the network as dead layers, which can still be simulated.
"""

from collections.abc import Callable

from ..graph import Trace, View
from . import folding, quantization, rewrites, workarounds

Pass = Callable[[View], None]


def run(trace: Trace, chosen: rewrites.Choice, extra: Pass | None = None) -> None:
    """Folds, quantizes, rewrites and works around faults, and notes in the trace what was done.

    An `extra` pass sees the layers before any rewrite.
    """
    view, is_quantized = View(trace.graph), not trace.precisions.isdisjoint(quantization.TYPES)
    activations = quantization.activations(view) if is_quantized else []  # named as they are in the model's own layers
    trace.folds = folding.fold_batch_norms(view)
    trace.quantized = quantization.quantize_network(view, activations)
    if extra:
        view.commit()
        extra(view)
        view = View(trace.graph)
    trace.sites = rewrites.rewrite(view, chosen)
    workarounds.apply(view)
    view.commit()
    trace.graph.operations.clear()  # they hold float32 weights


def work_around_faults(trace: Trace) -> None:
    """The last pass again, for a network that has gained outputs."""
    view = View(trace.graph)
    workarounds.apply(view)
    view.commit()
