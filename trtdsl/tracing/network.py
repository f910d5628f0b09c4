"""`Network`: a traced model, to simulate, inspect and build."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .. import builder, display
from ..backend.datatypes import from_trt
from ..core import dtypes
from ..core.signature import Output, assemble, host_inputs, leaves
from ..errors import ArgumentError, Error
from ..graph import Tensor
from ..ops.casts import BYTES, raw_as
from ..runtime import Engine
from .precision import suggest
from .recorder import Recorder

Observer = Callable[[str, Any], None]


class Network(Recorder):
    """What `td.trace` and `td.from_onnx` return. `raw` is the real INetworkDefinition, and `inputs` its `Input`s."""

    model: Any = None  # what was traced
    calibration: Any = None  # the Calibration of an INT8 or FP8 network
    _trace_again: Callable[..., "Network"] | None = None
    _added: tuple[str, ...] = ()

    @property
    def precision(self) -> str:
        return self.precisions.precision

    @property
    def outputs(self) -> list[Output]:
        raws = self.raw_outputs()
        return [Output(raw.name, shape, from_trt(raw.dtype)) for raw, shape in zip(raws, self.shapes(raws))]

    def output_form(self) -> Any:
        """How the outputs are returned. Those that were marked after tracing turn the result into a dict."""
        returned = set(leaves(assemble(self.form, {raw.name: raw.name for raw in self.raw_outputs()})))
        extra = [raw.name for raw in self.raw_outputs() if raw.name not in returned]
        if not extra:
            return self.form
        _, keys, forms = (
            self.form if isinstance(self.form, list) and self.form[0] == "dict" else ("", ["output"], [self.form])
        )
        return ["dict", [*keys, *extra], [*forms, *extra]]

    def tensors(self, path: str) -> list[Tensor]:
        """What a module returned. `path#2` is its second call, where it is called several times."""
        name, _, number = path.rpartition("#") if path.rpartition("#")[2].isdigit() and "#" in path else (path, "", "")
        calls = [call for call in self.module_calls if call.path == name]
        if not calls:
            raise ArgumentError(f"no module {name!r} ran{suggest(name, {call.path for call in self.module_calls})}")
        if not 1 <= int(number or len(calls) == 1) <= len(calls):
            raise ArgumentError(
                f"{name} ran {len(calls)} times; choose a call from '{name}#1' to '{name}#{len(calls)}'"
            )
        return [Tensor(value) for value in calls[int(number or 1) - 1].outputs]

    def add_output(self, *paths: str) -> Self:
        """Makes modules' results outputs too. Results then come as a dict, with the model's own under "output"."""
        for path in paths:
            if path not in self._added:
                tensors = self.tensors(path)
                self.mark(tensors[0] if len(tensors) == 1 else tuple(tensors), path)
                self._added += (path,)
        return self

    def fetch(self, path: str, /, *args: Any, **kwargs: Any) -> Any:
        """A module's result for these inputs, from the simulator."""
        tensors = self.tensors(path)
        raws = [
            raw_as(self, x, dtypes.float32 if x.is_floating_point() or x.dtype in BYTES else x.dtype) for x in tensors
        ]
        arrays = [
            a.astype(x.dtype) if x.dtype in BYTES else a for a, x in zip(self._simulated(raws, args, kwargs), tensors)
        ]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the network computes, worked out with torch from its real layers: numpy in, numpy out, and no GPU."""
        raws = self.raw_outputs()
        return assemble(self.output_form(), dict(zip((raw.name for raw in raws), self._simulated(raws, args, kwargs))))

    def _simulated(self, wanted: Sequence[Any], args: Any, kwargs: Any) -> list[np.ndarray]:
        arrays = host_inputs(self.inputs, args, kwargs)
        return [dtypes.to_numpy(value) for value in self.simulator(wanted)(arrays, None)]

    def simulator(self, wanted: Sequence[Any], device: str = "cpu") -> Callable[[Sequence[np.ndarray], Any], list[Any]]:
        """A function from the input arrays, and an `observe(name, value)` or None, to these ITensors' torch values."""
        from ..simulator import Call, Simulator

        self.claim()
        self.require_weights()
        calls = [Call(call.inputs, call.outputs, call.reference) for call in self.node_calls]
        simulator = Simulator(self.raw, wanted, buffers=self.buffers, calls=calls, device=device)

        def run(arrays: Sequence[np.ndarray], observe: Observer | None) -> list[Any]:
            try:
                return simulator.run({s.name: dtypes.to_torch(a) for s, a in zip(self.inputs, arrays)}, observe)
            except Error as error:
                raise self.blame(error, str(error)) from error.__cause__

        return run

    def retrace(self, **changes: Any) -> "Network":
        """The model traced once more, with some of `td.trace`'s arguments changed; `model` may be one of them."""
        if self._trace_again is None:
            raise ArgumentError("a network from an ONNX file has no model to trace again")
        return self._trace_again(**changes).add_output(*self._added)

    def build(self, **options: Any) -> Engine:
        """Builds an engine. The options are the fields of `td.BuildOptions`."""
        return builder.build(self, builder.BuildOptions.of(options))

    def summary(self, depth: int | None = None) -> display.Summary:
        """A table of the modules, with their shapes, types, parameters and FLOPs."""
        return display.summary(self, depth)

    def draw(self, depth: int | None = None) -> display.Drawing:
        """A drawing of the graph, with modules opened to this depth. It saves as SVG or HTML."""
        return display.draw(self, depth)

    def _repr_html_(self) -> str:
        return display.network_html(self)

    def __repr__(self) -> str:
        ports = [*(f"  in  {spec}" for spec in self.inputs), *(f"  out {spec}" for spec in self.outputs)]
        return "\n".join([f"Network of {self.raw.num_layers} layers, in {self.precision}", *ports])
