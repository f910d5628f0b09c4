"""`Executor`: an engine on its GPU. It finds each call's route, and orders the calls, which share its memory."""

import dataclasses
import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import cuda
from ..core import profiles, storage
from ..core.signature import check_shapes
from ..plugins import requirements
from . import arrays, routes
from .arrays import Address
from .footprint import return_freed_memory
from .layout import Layout, Shapes
from .plan import Plan, described
from .recordings import Key
from .routes import Piece, Route
from .runner import Runner
from .serialized import SerializedEngine

_MOST_ROUTES = 2**14
_GRAPHS_TO_SPLIT = 32  # with fewer, the pieces of a few batches would displace each other's graphs


def _release(device: cuda.Device, runner: Runner) -> None:
    with device:
        runner.clear()


class Executor:
    def __init__(
        self, serialized: SerializedEngine, device: cuda.Device, max_graphs: int, runner: type[Runner] = Runner
    ) -> None:
        self.device, self.max_graphs = device, max_graphs
        serialized = dataclasses.replace(
            serialized, kernels=requirements.satisfy(serialized.kernels, serialized.plugins, False)
        )
        with device:
            self.plans = [Plan(content, device, serialized) for content in serialized.plans]
            self.serialized = described(serialized, self.plans[0]) if serialized.inputs is None else serialized
            self._finished = finished = cuda.new_event()
            self.runner = runner(
                self.serialized, self.plans, max_graphs, lambda: cuda.driver().cuEventSynchronize(finished.raw)
            )
        self.stream = self.runner.lanes[0].stream
        self.lock = threading.RLock()
        self._routes: dict[Shapes, Route] = {}
        self._overheads: dict[Shapes, float] = {}
        self._last_stream: int | None = None
        # In a reference cycle, the memory would be freed before a __del__ could wait for the GPU.
        weakref.finalize(self, _release, device, self.runner).atexit = False

    def clear(self) -> None:
        """Drops the graphs and the contexts, once the GPU is done with them."""
        with self.lock:
            _release(self.device, self.runner)
            self._routes.clear()

    def make_room(self, shapes: int) -> None:
        """Starts afresh if so many more shapes would be too many to remember. Needs the lock."""
        if self.runner.footprint.is_full(len(self.runner.layouts), shapes):
            self.clear()
            return_freed_memory()
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()

    def route(self, shapes: Shapes) -> Route:
        """Needs the lock."""
        if shapes not in self._routes:
            sizes = check_shapes(self.serialized.inputs or [], shapes)
            self.make_room(1)
            with self.device:
                self._routes[shapes] = self._new_route(sizes)
        return self._routes[shapes]

    def _layout(self, sizes: Mapping[str, int]) -> Layout:
        shapes = tuple(spec.at(sizes) for spec in self.serialized.inputs or ())
        return self.runner.layout(shapes, profiles.choose(self.serialized.profiles, sizes))

    def _new_route(self, sizes: Mapping[str, int]) -> Route:
        profiles.choose(self.serialized.profiles, sizes)  # padding lets in no size that the profiles leave out
        batch = self.serialized.batch
        exact = profiles.exact_batches(self.serialized.profiles, batch, sizes) if batch else []
        rows = sizes[batch] if batch else 0
        if rows in exact or not (size := next((size for size in exact if rows < size <= 2 * rows), 0)):
            layout = self._layout(sizes)
            return Route(sizes, [buffer.shape for buffer in layout.outputs], [routes.whole(layout)])
        piece = self._piece(sizes, size, 0, rows)
        shapes = [(buffer.shape[0] // size * rows, *buffer.shape[1:]) for buffer in piece.layout.outputs]
        may_split = exact[0] < rows and self.max_graphs >= _GRAPHS_TO_SPLIT
        return Route(sizes, shapes, [piece], exact[: exact.index(size) + 1] if may_split else [])

    def _piece(self, sizes: Mapping[str, int], size: int, start: int, rows: int) -> Piece:
        batch = self.serialized.batch or ""
        has_rows = [profiles.leads(spec, batch) for spec in self.serialized.inputs or ()]
        return routes.part(self._layout({**sizes, batch: size}), has_rows, size, start, rows)

    def _split(self, route: Route, inputs: Sequence[Address], stream: int) -> None:
        """Decides on a route's pieces, by the times of its smallest and its largest exact batch.

        The times are cached, since other pieces would round the same inputs otherwise.
        """
        rows, padded = route.sizes[self.serialized.batch or ""], route.pieces[0]
        if (shapes := padded.layout.shapes) not in self._overheads:
            key = storage.digest("overhead", [plan.key for plan in self.plans], shapes)
            if not (found := storage.recall(key)):
                small, large = route.undecided[0], route.undecided[-1]
                pieces = self._piece(route.sizes, small, 0, small), padded
                times = [self.runner.time(piece, inputs, stream) for piece in pieces]
                storage.remember(key, found := str(routes.overhead((small, times[0]), (large, times[1]))).encode())
            self._overheads[shapes] = float(found)
        sizes = routes.cheapest(rows, route.undecided, self._overheads[shapes])
        starts = itertools.accumulate(sizes, initial=0)
        route.pieces = [self._piece(route.sizes, n, start, min(n, rows - start)) for n, start in zip(sizes, starts)]
        route.undecided = []

    def _side_by_side(self, route: Route, stream: int, work: Callable[[Piece, int, int], None]) -> None:
        """Calls `work(piece, lane, stream)` for each piece, on streams that fork from this one and join it again."""
        if len(route.pieces) == 1:
            return work(route.pieces[0], 0, stream)
        cu, check, (first, *others) = cuda.driver(), cuda.check, self.runner.lanes[: len(route.pieces)]
        check(cu.cuEventRecord(first.done.raw, stream))
        work(route.pieces[0], 0, stream)
        for index, lane in enumerate(others, 1):
            check(cu.cuStreamWaitEvent(lane.stream, first.done.raw, 0))
            try:
                work(route.pieces[index], index, lane.stream)
            finally:
                cu.cuEventRecord(lane.done.raw, lane.stream)
                cu.cuStreamWaitEvent(stream, lane.done.raw, 0)

    def enqueue(self, route: Route, inputs: Sequence[Address], outputs: Sequence[Address], stream: int) -> None:
        """Runs from and to these addresses. Needs the lock and the context."""
        cu, check, addresses = cuda.driver(), cuda.check, [*inputs, *outputs]
        captured = bool(check(cu.cuStreamIsCapturing(stream)))  # the caller is recording a graph of their own
        if stream != self._last_stream and not captured:
            check(cu.cuStreamWaitEvent(stream, self._finished.raw, 0))
        try:
            if route.undecided and not captured:
                self._split(route, inputs, stream)
            self._side_by_side(
                route, stream, lambda piece, lane, on: self.runner.run(piece, lane, addresses, on, captured)
            )
        finally:
            if not captured:
                cu.cuEventRecord(self._finished.raw, stream)
                self._last_stream = stream

    def _sources(self, values: Sequence[Any]) -> list[arrays.Source]:
        return [arrays.source(spec, value, self.device) for spec, value in zip(self.serialized.inputs or (), values)]

    def call(self, values: Sequence[Any], out: Mapping[str, Any] = {}) -> list[Any]:
        """Results are of the first device array's kind, and ordered on its stream. With host arrays they are numpy.

        `out` holds the caller's own arrays for some outputs, by their names.
        """
        cu, device, specs, sources = cuda.driver(), self.device, self.serialized.outputs, self._sources(values)
        with self.lock:
            route = self.route(tuple(source.shape for source in sources))
            given = arrays.destinations(specs, route.output_shapes, out, device) if out else {}
            known = [*sources, *given.values()]
            placed = [array for array in known if array.stream is not None]
            library, stream = (placed[0].library, placed[0].stream or 0) if placed else ("host", self.stream)
            # Only torch and CuPy keep a freed array's memory from being reused too early, and only on their own stream.
            wait = library not in ("torch", "cupy") or any(a.library != library or a.stream != stream for a in known)
            # An array that is also an input is written last, once every piece has read its part.
            late = {name: array for name, array in given.items() if any(map(array.overlaps, sources))}
            results = [
                (out[spec.name], given[spec.name].address)
                if spec.name in given and spec.name not in late
                else arrays.result(library, shape, spec.dtype, device)
                for spec, shape in zip(specs, route.output_shapes)
            ]
            with device:
                for array in placed if wait else ():
                    cuda.check(cu.cuStreamSynchronize(array.stream))
                self.enqueue(route, [source.address for source in sources], [address for _, address in results], stream)
                for spec, (_, address) in zip(specs, results) if late else ():
                    if target := late.get(spec.name):
                        cuda.check(cu.cuMemcpyAsync(target.pointer, address.pointer, target.size, stream))
                if wait:
                    cuda.check(cu.cuStreamSynchronize(stream))
        return [out.get(spec.name, array) for spec, (array, _) in zip(specs, results)]

    def stage(self, values: Sequence[Any]) -> Route:
        """Copies inputs into place for `replay`, and records the graphs that their route lacks. Needs the lock."""
        sources, synchronize = self._sources(values), cuda.driver().cuStreamSynchronize
        route = self.route(tuple(source.shape for source in sources))
        with self.device:
            for stream in {source.stream for source in sources} - {None}:
                cuda.check(synchronize(stream))
            self.enqueue(route, [Address(source.pointer) for source in sources], [], self.stream)
            cuda.check(synchronize(self.stream))
            for lane, piece in enumerate(route.pieces):
                self.runner.require_graph(Key(piece.layout, lane), self.stream)
        return route

    def replay(self, route: Route, stream: int) -> None:
        """Enqueues the engine alone, with no copies. Needs the context, and the lock that `stage` had."""
        self._side_by_side(route, stream, lambda piece, lane, on: self.runner.launch(Key(piece.layout, lane), on))
