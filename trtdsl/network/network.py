"""`Network`: a traced model, to simulate, inspect and build."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from typing_extensions import Self, Unpack

from .. import builder, checking, display, kernels, passes, tuning
from ..backend import layers
from ..builder import BuildKeywords, BuildOptions
from ..checkpoints import read_checkpoint
from ..core import dtypes
from ..core.signature import Input, Output, assemble, host_inputs
from ..core.wording import suggest
from ..errors import ArgumentError, outside_level
from ..frontends.outputs import mark
from ..graph import Site, Tensor, Trace, Value, View
from ..graph.fingerprint import fingerprint
from ..nn import tree
from ..passes.calibration import Calibration
from ..passes.rewrites import Rewrites
from ..runtime import Engine


class TraceKeywords(TypedDict, total=False):
    """The keyword arguments of `td.trace`, for type checkers."""

    precision: str
    module_precision: Mapping[str, str] | None
    calibration: Any
    output_dtype: Any
    rewrites: Rewrites


class Network:
    """What `td.trace` and `td.from_onnx` return. Only `add_output` changes it."""

    def __init__(
        self, trace: Trace, again: Callable[..., "Network"] | None = None, arguments: Mapping[str, Any] = {}
    ) -> None:
        self._trace, self._again, self._arguments = trace, again, arguments
        self._added: list[str] = []

    @property
    def raw(self) -> Any:
        """The real INetworkDefinition. It still holds the layers that passes replaced, which no output needs."""
        return self._trace.graph.raw

    @property
    def inputs(self) -> list[Input]:
        """What it takes, each with a `name`, a `shape` and a `dtype`."""
        return self._trace.graph.inputs

    @property
    def outputs(self) -> list[Output]:
        """What it gives, likewise."""
        return self._trace.outputs

    @property
    def precision(self) -> str:
        """The precision that it was traced with."""
        return self._trace.precision

    @property
    def model(self) -> Any:
        """What was traced. None for an ONNX file."""
        return self._arguments.get("model")

    @property
    def calibration(self) -> Calibration | None:
        """The ranges of an INT8 or FP8 network's activations."""
        return self._arguments.get("calibration")

    @property
    def sites(self) -> dict[Site, bool]:
        """Each place that a rewrite fits, and whether it was rewritten."""
        return dict(self._trace.sites)

    def _results(self, path: str) -> list[Value]:
        """What a module returned. `path#2` is its second call, where it is called several times."""
        name, _, number = path.rpartition("#") if path.rpartition("#")[2].isdigit() and "#" in path else (path, "", "")
        calls = [call for call in self._trace.calls if call.path == name]
        if not calls:
            raise ArgumentError(f"no module {name!r} ran{suggest(name, {call.path for call in self._trace.calls})}")
        if not 1 <= int(number or len(calls) == 1) <= len(calls):
            raise ArgumentError(
                f"{name} ran {len(calls)} times; choose a call from '{name}#1' to '{name}#{len(calls)}'"
            )
        return calls[int(number or 1) - 1].outputs

    def add_output(self, *paths: str) -> Self:
        """Makes modules' results outputs too. Results then come as a dict, with the model's own under "output"."""
        for path in paths:
            if path not in self._added:
                tensors = tuple(map(Tensor, self._results(path)))
                types = self._arguments["output_dtype"]
                types = dtypes.float32 if types is None else types
                mark(self._trace.graph, tensors[0] if len(tensors) == 1 else tensors, types, path)
                self._added.append(path)
                passes.work_around_faults(self._trace)
        return self

    def fetch(self, path: str, /, *args: Any, **kwargs: Any) -> Any:
        """A module's result for these inputs, from the simulator. Floats come as float32."""
        values = self._results(path)
        computed = iter(self._simulated([value.like for value in values if value.network], args, kwargs))
        arrays = [
            (next(computed) if v.network else v.array).astype(np.float32 if dtypes.is_float(v.dtype) else v.dtype)
            for v in values
        ]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the network computes, worked out with torch from its real layers: numpy in, numpy out, and no GPU."""
        raws = layers.outputs(self.raw)
        results = dict(zip((raw.name for raw in raws), self._simulated(raws, args, kwargs)))
        return assemble(self._trace.output_form(), results)

    def _simulated(self, wanted: Sequence[Any], args: Any, kwargs: Any) -> list[np.ndarray]:
        from ..simulator import Simulator

        feeds = dict(zip((spec.name for spec in self.inputs), host_inputs(self.inputs, args, kwargs)))
        self._trace.require_weights()
        return [dtypes.to_numpy(value) for value in Simulator(View(self._trace.graph), wanted).run(feeds)]

    def retrace(self, *, model: Callable[..., Any] | None = None, **changes: Unpack[TraceKeywords]) -> "Network":
        """The model or the ONNX file once more, or another model, with some of `td.trace`'s arguments changed."""
        if self.model is None and model is not None:
            raise ArgumentError("a network from an ONNX file has no model to replace; call td.trace")
        return self._with(**changes, **({} if model is None else {"model": model}))

    def _with(self, **changes: Any) -> "Network":
        """The model or the ONNX file once more, with any of the arguments of `again` changed."""
        assert self._again
        return self._again(**{**self._arguments, **changes}).add_output(*self._added)

    def _require_unchanged(self, purpose: str) -> None:
        if fingerprint(self._with()._trace.graph) != fingerprint(self._trace.graph):
            raise ArgumentError(
                f"{purpose} traces the model again, but the network or the model has changed since td.trace; "
                "trace it anew, and make any change to `net.raw` within forward"
            )

    def build(self, options: BuildOptions | None = None, /, **changes: Unpack[BuildKeywords]) -> Engine:
        """Builds an engine, and checks it where there is a GPU. It takes a `td.BuildOptions`, its fields, or both."""
        if not isinstance(options, BuildOptions | None):
            raise ArgumentError(f"build takes a td.BuildOptions or keywords, but got a {type(options).__name__}")
        return self._build((options or BuildOptions()).changed(changes))[0]

    def _build(self, options: BuildOptions) -> tuple[Engine, "Network"]:
        """An engine, and the network that it is of: tuning and the check may each have traced the model again."""
        own, network = checking.own_samples(self._trace, options), self
        if options.tune or options.kernels:
            options.validate(self._trace)
            self._require_unchanged("tune" if options.tune else "kernels=True")
        if options.tune:
            chosen = self._arguments["rewrites"]
            engine, chosen = tuning.rewrites.fastest(
                self._trace, chosen, lambda choice: self._with(rewrites=choice)._trace, options
            )
            network = self._with(rewrites=chosen)
        else:
            engine = builder.build(self._trace, options)
        if options.kernels and (faster := network._with_kernels(engine, own, options)):
            return faster, network
        repaired = functools.lru_cache(maxsize=1)(network._repaired)
        engine, repair = checking.check(network._trace, engine, own, options, lambda form: repaired(form)._trace)
        network = repaired(repair) if repair else network
        engine.weights_from = network._with_weights if options.refittable else None
        return engine, network

    def _with_kernels(self, plain: Engine, own: Sequence[Any], options: BuildOptions) -> Engine | None:
        """An engine with our own kernels, if one is faster than the plain engine and passes the check."""
        reason = kernels.refusal(self.inputs)
        if self._trace.precisions and self._trace.precisions.isdisjoint(("fp16", "bf16")):
            reason = f"they are for fp16 and bf16, and it is in {self.precision}"
        if reason:
            warnings.warn(f"this engine is built without kernels, since {reason}", stacklevel=outside_level())
            return None

        def retrace(extra: passes.Pass) -> Trace:
            return self._with(extra=extra)._trace

        found = tuning.kernels.fastest(self._trace, plain, self._arguments["rewrites"], retrace, options)
        return found and checking.check_kernels(self._trace, *found, own, options)

    def _repaired(self, repair: checking.Repair) -> "Network":
        if not self._trace.precisions:
            raise ArgumentError("a network that keeps an ONNX file's types has no safer form")
        self._require_unchanged("a repair")
        return self.retrace(**repair.changes(self._trace, self._arguments))

    def _with_weights(self, checkpoint: Any) -> Trace:
        """Tracing again takes the weights through every fold and rewrite."""
        if tree.is_torch(owner := getattr(self.model, "__self__", self.model)):
            tree.fill(twin := tree.copied(owner), read_checkpoint(checkpoint))
            return self.retrace(model=twin if owner is self.model else getattr(twin, self.model.__name__))._trace
        if not hasattr(self.model, "load"):
            raise ArgumentError("this engine wasn't built from a Module, so pass refit a network that td.trace made")
        return self.retrace(model=tree.copied(self.model).load(checkpoint))._trace

    def summary(self, depth: int | None = None) -> display.Summary:
        """A table of the modules, with their shapes, types, parameters and FLOPs."""
        return display.summary(self._trace, depth)

    def draw(self, depth: int | None = None) -> display.Drawing:
        """A drawing of the graph, with modules opened to this depth. It saves as SVG or HTML."""
        return display.draw(self._trace, depth)

    def _repr_html_(self) -> str:
        return display.network_html(self._trace)

    def __repr__(self) -> str:
        ports = [*(f"  in  {spec}" for spec in self.inputs), *(f"  out {spec}" for spec in self.outputs)]
        count = sum(node.layer is not None for node in View(self._trace.graph).live)
        return "\n".join([f"Network of {count} layers, in {self.precision}", *ports])
