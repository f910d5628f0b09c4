"""The simulator for a check. A program that hasn't imported torch is spared that by a fork, except on Windows."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import numpy as np

from ..backend import layers
from ..core import dtypes
from ..errors import Error
from ..graph import View
from . import noise

_forking = threading.Lock()  # or another thread's child would hold this one's end of the pipe open


class Refused(Error):
    """The network raised an error on these inputs."""


class Simulation:
    """Runs one network as it is, or with noise in place of an engine's rounding. It has to be closed."""

    def __init__(self, view: View, noises: Mapping[Any, noise.Noise]) -> None:
        self._view, self._noises = view, {raw.name: size for raw, size in noises.items()}
        self._tensors = {raw.name: raw for raw in [*layers.inputs(view.graph.raw), *view.makers]}
        self._child: tuple[int, Connection] | None = None
        if "torch" not in sys.modules and hasattr(os, "fork"):
            with _forking:
                ours, theirs = Pipe()
                if not (pid := os.fork()):
                    ours.close()
                    self._serve(theirs)
                theirs.close()
            self._child = pid, ours

    def run(self, wanted: Sequence[Any], arrays: Sequence[np.ndarray], gain: float = 0, seed: int = 0) -> list[Any]:
        """The values of ITensors. `gain` scales the noise, and with its sign changed gives the opposite noise."""
        request = [raw.name for raw in wanted], arrays, gain, seed
        if self._child is None:
            answer = self._answer(*request)
        else:
            try:
                self._child[1].send(request)
                answer = self._child[1].recv()
            except (EOFError, ConnectionError):
                raise Error("the simulator can't run it: its process ended, perhaps for lack of memory") from None
        if isinstance(answer, str):
            raise Refused(f"the simulator can't run it: {answer}")
        return answer

    def close(self) -> None:
        if self._child:
            (pid, pipe), self._child = self._child, None
            pipe.close()
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # where the program reaps children itself
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _serve(self, pipe: Connection) -> NoReturn:
        try:
            gc.freeze()  # the parent's garbage holds CUDA objects, which a child can't free
            import torch  # noqa: F401 - now, while the parent compiles the engine's kernels

            while True:
                pipe.send(self._answer(*pipe.recv()))
        finally:
            os._exit(0)

    def _answer(self, names: list[str], arrays: Sequence[np.ndarray], gain: float, seed: int) -> list[Any] | str:
        """The results, or why there are none."""
        import torch

        from ..simulator import Simulator

        generator = torch.Generator().manual_seed(seed)

        def disturb(name: str, value: torch.Tensor) -> torch.Tensor:
            # Whole numbers are indices or masks, which no engine rounds.
            if name not in self._noises or torch.equal(value, value.round()):
                return value
            relative, absolute = self._noises[name]
            wide = value.float()
            sizes = wide.abs().nan_to_num(0, 0, 0)
            draws = torch.randn(value.shape, generator=generator)
            return (wide + gain * draws * (relative * sizes + absolute * sizes.mean())).to(value.dtype)

        feeds = {spec.name: array for spec, array in zip(self._view.graph.inputs, arrays)}
        try:
            simulator = Simulator(self._view, [self._tensors[name] for name in names])
            return [dtypes.to_numpy(value) for value in simulator.run(feeds, alter=disturb if gain else None)]
        except Exception as error:  # a custom node's reference is the user's code, and may raise anything
            return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
