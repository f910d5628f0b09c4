"""From fusions to a `Program`: which of them run side by side, and where the buffers between them lie."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..backend.datatypes import from_trt
from ..core.expr import Expr, as_tree
from ..plugins.kernel import Port
from ..plugins.program import Program, Step
from .buffers import Buffer
from .fusion import Fusion, Tiling, ceil_div
from .shapes import Shapes
from .source import Hardware

_LANES = 4
_ALIGNMENT = 256


def inputs_of(fusions: Sequence[Fusion]) -> list[Buffer]:
    """The buffers that they read and don't write."""
    made = {buffer for fusion in fusions for buffer in fusion.outputs}
    return list(dict.fromkeys(buffer for fusion in fusions for buffer in fusion.inputs if buffer not in made))


def program(chosen: Mapping[Fusion, Tiling], outputs: Sequence[Buffer], shapes: Shapes, hardware: Hardware) -> Program:
    """Its inputs are `inputs_of` the fusions, which are in an order that can be run."""
    fusions, inputs = list(chosen), inputs_of(list(chosen))
    batch: Any = 1
    if shapes.is_dynamic:
        index = next(index for index, buffer in enumerate(inputs) if shapes.grows(buffer.raw))
        batch = Expr("size", index, 0) // (inputs[index].stored[0] // shapes.batch)
    lanes, waits, earlier = _lanes(fusions)
    ports = {buffer: index for index, buffer in enumerate([*inputs, *outputs])}
    offsets, workspace = _places(fusions, earlier, ports, shapes.batch)
    sources: dict[str, int] = {}
    steps, constants = [], bytearray()
    for fusion, lane, after in zip(fusions, lanes, waits):
        variant, count = fusion.write(chosen[fusion], hardware), batch * (fusion.count // shapes.batch)
        buffers = [
            ["port", ports[buffer]] if buffer in ports else ["workspace", as_tree(batch * offsets[buffer])]
            for buffer in variant.buffers
        ]
        source, grid = sources.setdefault(variant.source, len(sources)), list(map(as_tree, variant.grid(count)))
        sizes = grid, variant.threads, variant.shared, as_tree(count)
        steps.append(Step(chosen[fusion][0], fusion.anchor.path, source, *sizes, len(constants), buffers, lane, after))
        constants += variant.constants()
        constants += bytes(-len(constants) % _ALIGNMENT)

    def port(buffer: Buffer) -> Port:
        first, *others = buffer.declared
        count = batch * (first // shapes.batch) if shapes.grows(buffer.raw) else first
        return Port(from_trt(buffer.raw.dtype).name, [as_tree(count), *others])

    return Program(
        *("kernels", "trtdsl", {}, list(map(port, inputs)), list(map(port, outputs)), as_tree(batch * workspace), ""),
        capability=hardware.capability,
        channels_last=[index for buffer, index in ports.items() if buffer.is_channels_last],
        sources=list(sources),
        steps=steps,
        constants=bytes(constants),
    )


def _lanes(fusions: Sequence[Fusion]) -> tuple[list[int], list[list[int]], list[set[int]]]:
    """For each fusion: its lane, those on other lanes that it waits for, and all that have ended when it starts."""
    makers = {buffer: index for index, fusion in enumerate(fusions) for buffer in fusion.outputs}
    lanes, waits, earlier, lasts = list[int](), list[list[int]](), list[set[int]](), list[int]()
    for index, fusion in enumerate(fusions):
        needed = {makers[buffer] for buffer in fusion.inputs if buffer in makers}
        ended = needed.union(*(earlier[each] for each in needed))
        # Behind something that it needs anyway, it loses no time.
        if free := [last for last in lasts if last in ended]:
            lane = lasts.index(max(free))
        else:
            lane = len(lasts) if len(lasts) < _LANES else lasts.index(min(lasts))
        before = set(lasts[lane : lane + 1])
        covered = before.union(*(earlier[each] for each in needed | before))
        lanes.append(lane)
        waits.append(sorted(needed - covered))
        earlier.append(covered | needed)
        lasts[lane : lane + 1] = [index]
    return lanes, waits, earlier


def _places(
    fusions: Sequence[Fusion], earlier: Sequence[set[int]], ports: Mapping[Buffer, int], batch: int
) -> tuple[dict[Buffer, int], int]:
    """The other buffers' offsets and the workspace's size, both for a batch of 1.

    A buffer takes the place of any whose users have all ended, which also keeps the work within the L2 cache.
    """
    users: dict[Buffer, set[int]] = {}
    for index, fusion in enumerate(fusions):
        for buffer in (*fusion.outputs, *fusion.inputs):
            users.setdefault(buffer, set()).add(index)
    spans: dict[Buffer, tuple[int, int]] = {}
    for fusion, ended in zip(fusions, earlier):
        for buffer in (buffer for buffer in fusion.outputs if buffer not in ports):
            offset, size = 0, ceil_div(buffer.nbytes // batch, _ALIGNMENT) * _ALIGNMENT
            for start, end in sorted(span for other, span in spans.items() if not users[other] <= ended):
                if offset + size > start:
                    offset = max(offset, end)
            spans[buffer] = offset, offset + size
    return {buffer: start for buffer, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)
