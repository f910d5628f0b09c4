"""`Engine`: a built network, to call, save and time."""

import dataclasses
import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from typing_extensions import Self

from .. import backend, cuda, display
from ..core.paths import as_path
from ..core.signature import Input, Output, assemble, bind, disassemble, host_inputs
from ..errors import ArgumentError, EngineError, UnsupportedError
from ..graph import Trace
from ..plugins import requirements
from . import expected, files, pipeline, refit, timing, warming
from .executor import Executor
from .serialized import SerializedEngine


class Engine:
    """What `net.build()` and `td.load` return. It touches the GPU only when it has to, and threads may share it."""

    from_cache = False  # whether the build found it in the engine cache
    weights_from: Callable[[Any], Trace] | None = None  # traces the model with a checkpoint's weights

    def __init__(self, serialized: SerializedEngine, device: int = 0, max_graphs: int | None = None) -> None:
        if max_graphs is not None and (not isinstance(max_graphs, int) or max_graphs < 0):
            raise ArgumentError(f"max_graphs must be 0 or more, but got {max_graphs!r}")
        self.serialized, self.device = serialized, device
        if max_graphs is not None:
            self.max_graphs = max_graphs
        self._loaded: Executor | None = None
        self._loading = threading.Lock()

    @functools.cached_property
    def max_graphs(self) -> int:
        """How many CUDA graphs it keeps."""
        return backend.usual_graphs()

    def _executor(self) -> Executor:
        with self._loading:
            if self._loaded is None:
                self._loaded = Executor(self.serialized, cuda.device(self.device), self.max_graphs)
                self.serialized = self._loaded.serialized
            return self._loaded

    def _described(self) -> SerializedEngine:
        """A bare plan has to be loaded for its inputs and outputs to be known."""
        return self._executor().serialized if self.serialized.inputs is None else self.serialized

    @property
    def inputs(self) -> list[Input]:
        """What it takes, each with a `name`, a `shape` and a `dtype`."""
        return self._described().inputs or []

    @property
    def outputs(self) -> list[Output]:
        """What it gives, likewise."""
        return self._described().outputs

    @property
    def notes(self) -> dict[str, Any]:
        """A dict of your own JSON data, such as class names, that is saved with the engine."""
        return self.serialized.notes

    @property
    def verdict(self) -> str:
        """What the check found when it was built, in a sentence or two."""
        return self.serialized.verdict or "Not checked: its file records no check"

    @property
    def raw(self) -> Any:
        """The real ICudaEngine, or a list of them for an engine that is split at custom nodes."""
        engines = [plan.raw for plan in self._executor().plans]
        return engines if self.serialized.is_bundle else engines[0]

    def _assembled(self, results: list[Any]) -> Any:
        serialized = self.serialized
        return assemble(serialized.form, {spec.name: result for spec, result in zip(serialized.outputs, results)})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs on inputs given by position or name. Host arrays give numpy results; device arrays, their own kind.

        `out=` takes arrays to write the results to, in the form of the result.
        """
        # An input may be named so too.
        has_out = "out" in kwargs and all(spec.name != "out" for spec in self.inputs[len(args) :])
        out = kwargs.pop("out") if has_out else None
        if self._loaded is None and not cuda.has_gpu() and self.serialized.inputs is not None:
            host_inputs(self.inputs, args, kwargs)  # a wrong shape is worth knowing of before finding a GPU
        executor = self._loaded or self._executor()
        return self._assembled(executor.call(bind(self.inputs, args, kwargs), disassemble(self.serialized.form, out)))

    def warm_up(self, /, *batches: Any, **sizes: int | Iterable[int]) -> Self:
        """Compiles kernels and records graphs now, so that calls with these shapes don't wait for that.

        It takes batches of inputs, or sizes for Dims, as in `warm_up(batch=[1, 8], length=range(8, 65))`. With
        neither, it warms up each profile.
        """
        examples = warming.examples(self._described(), batches, sizes, self.max_graphs)
        warming.warm_up(self._executor(), examples)
        return self

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The results for a stream of host batches. Each batch is copied while the one before it is computed."""
        return map(self._assembled, pipeline.overlapped(self._executor(), batches))

    def save(self, path: str | os.PathLike[str]) -> Self:
        """Writes a plain plan, with its metadata in `<path>.json`. A failure leaves an earlier engine there usable."""
        files.save(self.serialized, path)
        return self

    def to(self, device: int | None = None, *, max_graphs: int | None = None) -> "Engine":
        """The same engine on another GPU, or with another bound on its CUDA graphs. With 0, it uses none."""
        serialized = dataclasses.replace(self.serialized, notes=dict(self.notes))
        other = Engine(
            serialized, self.device if device is None else device, self.max_graphs if max_graphs is None else max_graphs
        )
        other.weights_from = self.weights_from
        return other

    def refit(self, source: Any) -> Self:
        """Swaps in the weights of a checkpoint, or of the same model traced again. It needs `refittable=True`."""
        if self.serialized.structure is None:
            raise ArgumentError("this engine wasn't built with refittable=True")
        trace = getattr(source, "_trace", None)
        if not isinstance(trace, Trace):
            if self.weights_from is None:
                advice = "pass refit td.trace(model.load(checkpoint), ...)"
                raise ArgumentError(f"a loaded engine doesn't know its model; {advice}")
            trace = self.weights_from(source)
        elif refit.predates_rewrites(self.serialized, trace):
            source._require_unchanged("refit")
            trace = source.retrace(rewrites=self.serialized.rewrites)._trace
        refit.check(self.serialized, trace)
        executor = self._executor()
        with executor.lock:
            self.serialized = executor.serialized = refit.apply(executor, trace.graph)
        return self

    def check(self) -> str:
        """Runs it against the results that `store_expected=True` stored, and raises CheckError if they differ."""
        return expected.check(self.serialized, self.device)

    def _given(self, args: Any, kwargs: Any) -> Sequence[Any]:
        """These inputs, or made-up ones of the `opt` shapes."""
        return bind(self.inputs, args, kwargs) if args or kwargs else timing.sample_inputs(self.inputs)

    def replayer(self, /, *args: Any, **kwargs: Any) -> timing.Timer:
        """A function that replays the engine so many times, with no copies, and returns the milliseconds for each."""
        return timing.replayer(self._executor(), self._given(args, kwargs))

    def benchmark(self, /, *args: Any, **kwargs: Any) -> float:
        """The median milliseconds that the GPU takes for these inputs, or for made-up ones of the `opt` shapes."""
        return timing.race([self.replayer(*args, **kwargs)], seconds=1)[0]

    def profile(self, /, *args: Any, **kwargs: Any) -> timing.Profile:
        """The time of each fused layer, with the modules that it came from."""
        apart = self.to(max_graphs=0)  # a context that has had a profiler stays slow
        return timing.profile(apart._executor(), self._given(args, kwargs), runs=20)

    def __reduce__(self) -> Any:
        return Engine, (self.serialized, self.device, self.max_graphs)

    def _own_kernels(self) -> list[str]:
        names = Counter(step.name for program in self.serialized.programs.values() for step in program.steps)
        return [f"{count} {name}" for name, count in names.most_common()]

    def _repr_html_(self) -> str:
        serialized = self.serialized
        facts = {
            "Custom nodes": dict.fromkeys(kernel.name for kernel in serialized.custom_nodes),
            "Kernels": self._own_kernels(),
            "Plugins": [plugin["name"] for plugin in serialized.plugins],
            "Rewrites": serialized.rewrites,
            "Check": [self.verdict],
            "Notes": serialized.notes,
        }
        return display.engine_html(repr(self).partition("\n")[0], facts, serialized.inputs, serialized.outputs)

    def __repr__(self) -> str:
        serialized = self.serialized
        size = sum(map(len, [*serialized.plans, *(each.constants for each in serialized.programs.values())])) / 2**20
        release = backend.describe_plan(serialized.plans[0][:28])
        head = f"Engine of {size:.1f} MiB, built by {release and release[1]}"
        if serialized.precision != "unknown":
            head += f" in {serialized.precision} for {serialized.target}"
        ports = [
            *(f"  in  {spec}" for spec in serialized.inputs or ()),
            *(f"  out {spec}" for spec in serialized.outputs),
        ]
        needs = dict.fromkeys(
            [*(kernel.name for kernel in serialized.custom_nodes), *(p["name"] for p in serialized.plugins)]
        )
        own = [f"  kernels: {', '.join(self._own_kernels())}"] if serialized.programs else []
        return "\n".join([head, *ports, *own, *([f"  custom nodes: {', '.join(needs)}"] if needs else [])])


def load(
    path: str | os.PathLike[str],
    device: int = 0,
    *,
    max_graphs: int | None = None,
    allow_code: bool = False,
    lean_runtime: str | os.PathLike[str] | None = None,
) -> Engine:
    """Loads a saved engine, or a plan from any tool.

    It keeps up to `max_graphs` CUDA graphs: by default 512, or 32 on standard TensorRT. Only with `allow_code` does it
    import the Python modules and load the plugin libraries that the file names, or run host code that the plan holds.
    A version-compatible plan from an earlier TensorRT needs `lean_runtime`, the path of that release's lean library.
    """
    if lean_runtime is not None:
        if not backend.has_host_code():
            raise UnsupportedError(f"{backend.release()} has no lean runtime, and its plans never cross releases")
        if not os.path.isfile(lean_runtime := str(as_path(lean_runtime).absolute())):
            raise EngineError(f"there is no lean runtime at {lean_runtime}")
    serialized = files.read(as_path(path))
    for plan in serialized.plans:
        files.check_release(plan, str(path), strict=False)
    kernels = requirements.satisfy(serialized.kernels, serialized.plugins, allow_code)
    serialized = dataclasses.replace(serialized, kernels=kernels, allow_code=allow_code, lean_runtime=lean_runtime)
    engine = Engine(serialized, device, max_graphs)
    if cuda.has_gpu():
        engine._executor()
    return engine
