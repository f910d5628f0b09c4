"""`Runner`: running one piece of a call, in memory that all shapes share, with a CUDA graph once it has earned one."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .. import backend, cuda
from ..core.profiles import is_exact
from ..cuda import graphs, memory
from ..errors import PluginError
from ..plugins.callables import Pools
from ..plugins.program import Loaded
from .arrays import Address
from .binding import Binding
from .contexts import Contexts, Role
from .footprint import Footprint
from .layout import Layout, Shapes
from .plan import Plan
from .recordings import Key, Recording, Recordings
from .routes import MOST_PIECES, Piece
from .serialized import SerializedEngine

_ALIGNMENT = 256  # that TensorRT asks of a tensor
_WORTH_PLACING = 2**18  # bytes. Smaller arrays are copied in no time, and their addresses seldom come again.


class Lane:
    """A stream and its memory. The pieces of a split batch take one each, and every other call takes the first."""

    def __init__(self) -> None:
        self._handle, self.done = cuda.new_stream(), cuda.new_event()
        self.stream = int(self._handle.raw)
        self.block: memory.Block | None = None
        self.base = self.size = 0
        self.pools = Pools()


class Runner:
    """Every method needs the executor's lock, and the device's context to be current."""

    def __init__(
        self, serialized: SerializedEngine, plans: Sequence[Plan], max_graphs: int, wait: Callable[[], object]
    ) -> None:
        self._serialized, self._device = serialized, plans[0].device
        self.lanes = [Lane() for _ in range(MOST_PIECES if serialized.batch else 1)]
        self.contexts = Contexts(plans, self.lanes[0].stream)
        self._programs = {index: Loaded(program, self._device) for index, program in serialized.programs.items()}
        self.recordings = Recordings(max_graphs, wait)
        self.footprint = Footprint(max_graphs)
        self.layouts: dict[Shapes, Layout] = {}
        self.specialized: set[Shapes] = set()
        self._uncapturable: set[int] = set()  # profiles
        self._plain: dict[int, tuple[Key, Binding]] = {}  # what each profile's plain contexts are bound to
        self._lent: list[Any] = []  # what the caller's own graphs use

    def layout(self, shapes: Shapes, profile: int) -> Layout:
        if shapes not in self.layouts:
            contexts = self.contexts.get(profile, Role.RECORDING)  # a caller's own capture would be too late for them
            if not is_exact(self._serialized.profiles[profile]):  # on those of the first run, to infer shapes only once
                contexts = self.contexts.get(profile, Role.PLAIN)
                self._plain.pop(profile, None)
            self.layouts[shapes] = Layout(self._serialized, contexts, profile, shapes)
        return self.layouts[shapes]

    def clear(self) -> None:
        """Drops the graphs, the contexts and the layouts."""
        self.recordings.clear()
        self._plain.clear()
        self.layouts.clear()
        self.contexts.clear()
        self.footprint.reset()

    def reserve(self, index: int, layout: Layout) -> None:
        """Growing costs a lane its graphs, so for a range of shapes it grows by half at least."""
        lane = self.lanes[index]
        if layout.size > lane.size:
            size = layout.size if layout.is_exact else max(layout.size, lane.size * 3 // 2)
            self.recordings.drop(lambda key: key.lane == index)
            self._plain.clear()
            lane.block, lane.size, lane.pools = None, 0, Pools()
            lane.block = memory.Block(self._device, size)
            lane.base, lane.size = lane.block.pointer, size

    def run(self, piece: Piece, index: int, addresses: Sequence[Address], stream: int, captured: bool = False) -> None:
        """Enqueues a piece on a lane. `addresses` are the inputs', and then the outputs' unless those aren't wanted."""
        cu, check, layout = cuda.driver(), cuda.check, piece.layout
        self.reserve(index, layout)
        base, count = self.lanes[index].base, len(layout.inputs)
        ports = [
            (buffer, address.pointer + span.start, span.size, address.is_bindable)
            for buffer, span, address in zip((*layout.inputs, *layout.outputs), piece.spans, addresses)
        ]
        placed = tuple(
            (buffer, pointer)
            for buffer, pointer, size, is_bindable in ports
            if is_bindable
            and _WORTH_PLACING <= size == buffer.size
            and not pointer % _ALIGNMENT
            and buffer not in layout.updated
        )
        key = Key(layout, index, placed if not captured or backend.graphs_share_contexts() else ())
        key, to_record = (key, False) if captured else self._choose(key)
        in_place = dict(key.placed)
        for buffer, pointer, filled, _ in ports[:count]:
            if filled and buffer not in in_place:
                check(cu.cuMemcpyAsync(start := base + buffer.offset, pointer, filled, stream))
                while more := min(filled, buffer.size - filled):  # real rows, since others might hold a bad index
                    check(cu.cuMemcpyAsync(start + filled, start, more, stream))
                    filled += more
        with contextlib.nullcontext() if layout.has_run or layout.is_exact else self.footprint.watching():
            if to_record:
                self.record(key, stream)
            (self._lend if captured else self.launch)(key, stream)
        layout.has_run = True
        for buffer, pointer, size, _ in ports[count:]:
            if size and buffer not in in_place:
                check(cu.cuMemcpyAsync(pointer, base + buffer.offset, size, stream))

    def _choose(self, key: Key) -> tuple[Key, bool]:
        """Whether to run on the caller's addresses or on copies, and whether to record a graph for that first."""
        if key.layout.profile in self._uncapturable or self.recordings.get(key):
            return key, False
        copying = Key(key.layout, key.lane)
        if key.placed and self.recordings.get(copying):
            return (key, True) if self.recordings.is_earned(key) else (copying, False)
        if self.recordings.is_earned(copying):
            return copying, True
        return key, False

    def launch(self, key: Key, stream: int) -> None:
        """Enqueues the engine alone, on the inputs that are in place."""
        if recording := self.recordings.get(key):
            cuda.check(cuda.driver().cuGraphLaunch(recording.graph.raw, stream))
        else:
            self.plain(key).enqueue(stream)

    def plain(self, key: Key) -> Binding:
        """A binding to run without a graph."""
        profile = key.layout.profile
        if profile not in self._plain or self._plain[profile][0] != key:
            self._plain.pop(profile, None)  # binding may fail halfway
            self._plain[profile] = key, self.bind(key, Role.PLAIN)
        return self._plain[profile][1]

    def bind(self, key: Key, role: Role) -> Binding:
        lane, contexts = self.lanes[key.lane], self.contexts.get(key.layout.profile, role)
        return Binding(self._serialized, contexts, key.layout, lane.base, dict(key.placed), lane.pools, self._programs)

    def _recording_role(self, key: Key) -> Role:
        return Role.SPECIALIZING if key.layout.shapes in self.specialized else Role.RECORDING

    def _lacks_graph(self, key: Key) -> bool:
        can_have_one = self.recordings.limit > 0 and key.layout.profile not in self._uncapturable
        return can_have_one and not self.recordings.get(key)

    def require_graph(self, key: Key, stream: int) -> None:
        if self._lacks_graph(key):
            self.record(key, stream)

    def time(self, piece: Piece, inputs: Sequence[Address], stream: int) -> float:
        """The milliseconds of a piece alone, at best."""
        self.run(piece, 0, [Address(address.pointer) for address in inputs], stream)
        self.require_graph(key := Key(piece.layout, 0), stream)
        return min(cuda.milliseconds(lambda on: self.launch(key, on), stream, 2) for _ in range(3))

    def record(self, key: Key, stream: int) -> None:
        """Runs once, as TensorRT needs before a capture, on the inputs that `stream` puts in place, and records."""
        synchronize, own = cuda.driver().cuStreamSynchronize, self.lanes[key.lane].stream
        cuda.check(synchronize(stream))
        binding = self.bind(key, self._recording_role(key))
        binding.enqueue(own)
        cuda.check(synchronize(own))
        if not all(backend.can_capture(context.raw, own) for context in binding.contexts):
            return self._uncapturable.add(key.layout.profile)
        try:
            graph = cuda.capture(own, lambda: binding.enqueue(own))
        except PluginError:
            raise
        except Exception as error:  # it ran a moment ago, so it is the capture that a loop or a kernel can't bear
            warnings.warn(f"this engine runs without a CUDA graph, since its capture failed: {error}", stacklevel=2)
            return self._uncapturable.add(key.layout.profile)
        self.recordings.add(key, Recording(graph, binding))
        if binding.needs_its_contexts:
            self.contexts.give_up(binding.contexts)

    def _lend(self, key: Key, stream: int) -> None:
        """Enqueues into the caller's own graph. Nothing tells when that is gone, so what it uses is kept for good."""
        recording = self.recordings.get(Key(key.layout, key.lane))
        if backend.graphs_share_contexts():
            with graphs.relaxed():  # a context may allocate when it first meets a shape
                binding = self.bind(key, self._recording_role(key))
        elif recording:
            binding = recording.binding
        else:
            binding = self.plain(key)
        binding.enqueue(stream)
        self._lent.append((binding, self.lanes[key.lane].block))
        if binding.needs_its_contexts:
            self.contexts.give_up(binding.contexts)
            self._plain.clear()
