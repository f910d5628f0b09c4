"""An executor for checks, which gives a fault every chance to show."""

import contextlib
import dataclasses
from collections.abc import Sequence

from .. import backend, cuda
from ..core.signature import corner
from ..errors import Error
from .arrays import Address
from .contexts import Role
from .executor import Executor
from .layout import Layout
from .recordings import Key
from .routes import Piece
from .runner import Runner
from .serialized import SerializedEngine


class _Suspicious(Runner):
    def run(self, piece: Piece, index: int, addresses: Sequence[Address], stream: int, captured: bool = False) -> None:
        """Every float starts as NaN, so that what a kernel fails to write can't pass for right."""
        self.reserve(index, piece.layout)
        cuda.check(cuda.driver().cuMemsetD8Async(self.lanes[index].base, 0xFF, piece.layout.size, stream))
        super().run(piece, index, addresses, stream)

    def _choose(self, key: Key) -> tuple[Key, bool]:
        key = Key(key.layout, key.lane)
        return key, self._lacks_graph(key)

    def record(self, key: Key, stream: int) -> None:
        """The contexts then move on to other shapes, which the new graph must not notice."""
        super().record(key, stream)
        serialized, profile = self._serialized, key.layout.profile
        runs_python = any(kernel.source is None for kernel in serialized.kernels)
        if key.layout.is_exact or runs_python or not backend.graphs_share_contexts() or not self.recordings.get(key):
            return
        corners = (corner(serialized.profiles[profile], which) for which in ("opt", "min", "max"))
        others = (tuple(spec.at(sizes) for spec in serialized.inputs or ()) for sizes in corners)
        shapes = next(shapes for shapes in others if shapes != key.layout.shapes)
        with contextlib.suppress(Error):  # this graph is never launched, so it needs no memory
            layout = Layout(serialized, self.contexts.get(profile, Role.RECORDING), profile, shapes)
            binding, own = self.bind(Key(layout, key.lane), Role.RECORDING), self.lanes[key.lane].stream
            cuda.capture(own, lambda: binding.enqueue(own))


def trial(serialized: SerializedEngine, device: int, pads: bool = False) -> Executor:
    """Unless it `pads`, a batch with no exact profile takes that of a range, as it does in other tools."""
    serialized = serialized if pads else dataclasses.replace(serialized, batch=None)
    return Executor(serialized, cuda.device(device), backend.usual_graphs(), _Suspicious)
