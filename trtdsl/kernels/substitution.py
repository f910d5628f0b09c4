"""Putting programs in the place of the chosen fusions' layers, with as few splits as their order allows."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from ..backend import layers
from ..backend.datatypes import to_trt
from ..core import dtypes
from ..errors import UnsupportedError
from ..graph import Graph, NodeCall, Tensor, View
from . import scheduling
from .buffers import Buffer
from .fusion import Fusion, Tiling
from .shapes import Shapes
from .source import Hardware


def regions(view: View, fusions: Collection[Fusion]) -> dict[Fusion, int]:
    """The number of each one's program, from 0: as early as what it reads can be there."""
    makers = {buffer: fusion for fusion in fusions for buffer in fusion.outputs}
    results = {buffer.raw: fusion for buffer, fusion in makers.items()}
    found: dict[Fusion, int] = {}
    behind: dict[Any, int] = {}  # how many programs must have run for TensorRT to have a tensor
    for node in view.ordered():
        if node.outputs and (fusion := results.get(node.outputs[0])):
            earliest = (found[makers[each]] if each in makers else behind.get(each.raw, 0) for each in fusion.inputs)
            behind[node.outputs[0]] = found.setdefault(fusion, max(earliest)) + 1
        else:
            count = max((behind.get(raw, 0) for raw in node.reads), default=0)
            behind |= dict.fromkeys(node.outputs, count)
    return found


def substitute(view: View, shapes: Shapes, chosen: Mapping[Fusion, Tiling], hardware: Hardware) -> None:
    """No two may share a layer. The view is then out of date."""
    graph = view.graph
    numbers = regions(view, chosen)
    wanted = _wanted(view, numbers)
    given: dict[Buffer, Any] = {}
    for number in sorted(set(numbers.values())):
        members = {fusion: tiling for fusion, tiling in chosen.items() if numbers[fusion] == number}
        outputs = [buffer for fusion in members for buffer in fusion.outputs if buffer in wanted]
        program, origin = scheduling.program(members, outputs, shapes, hardware), next(iter(members)).anchor.origin
        with graph.replacing(origin):
            for buffer in (inputs := scheduling.inputs_of(list(members))):
                if buffer not in given:
                    given[buffer] = buffer.store(graph.wrap(graph.latest(buffer.raw))).raw
        for index, (buffer, port) in enumerate(zip(outputs, program.outputs)):
            shape = [size if isinstance(size, int) else -1 for size in port.shape]
            name = f"{origin.scope.path or 'model'}/kernels_{len(graph.node_calls)}:{index}{buffer.suffix}"
            given[buffer] = graph.raw.add_input(name, to_trt(dtypes.as_dtype(port.dtype)), shape)
        reads, writes = ([given[buffer] for buffer in side] for side in (inputs, outputs))
        graph.node_calls.append(NodeCall(program, reads, writes, _no_reference, origin, independent_rows=True))
        view = View(graph)
        for buffer in outputs:
            view.replace(buffer.raw, functools.partial(_restored, graph, buffer, given[buffer]))
        view.commit()
    places = {node.call: place for place, node in enumerate(view.ordered())}
    graph.node_calls.sort(key=lambda call: places.get(call, len(places)))  # their shapes are inferred in this order


def _restored(graph: Graph, buffer: Buffer, raw: Any) -> Tensor:
    return buffer.restore(graph.wrap(raw))


def _no_reference(*_: Any) -> NoReturn:
    raise UnsupportedError("our own kernels can't be simulated; the network without them computes the same")


def _wanted(view: View, numbers: Mapping[Fusion, int]) -> set[Buffer]:
    """The fusions' results that a layer or another program reads."""
    made = {buffer: number for fusion, number in numbers.items() for buffer in fusion.outputs}
    foreign = [buffer.raw for fusion in numbers for buffer in fusion.inputs if buffer not in made]
    ends = [*foreign, *layers.outputs(view.graph.raw)]
    starts = [*filter(None, map(view.makers.get, ends)), *(node for node in view.live if node.kind == "ASSERTION")]
    left = view.upstream(starts, {view.makers[buffer.raw] for buffer in made})
    read = {
        *ends,
        *filter(view.graph.is_exposed, (buffer.raw for buffer in made)),
        *(raw for node in left for raw in node.reads),
    }
    passed_on = {buffer for fusion, number in numbers.items() for buffer in fusion.inputs if made.get(buffer) != number}
    return {buffer for buffer in made if buffer.raw in read or buffer in passed_on}
