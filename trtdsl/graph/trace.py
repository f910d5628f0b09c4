"""`Trace`: a graph with all that is known of the model behind it. The later stages get this, and no more."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..backend import layers
from ..backend.datatypes import from_trt
from ..core.dtypes import DType
from ..core.signature import Output, assemble, leaves
from ..core.wording import listed
from ..errors import CheckpointError
from .graph import Graph
from .value import Value


@dataclass(frozen=True)
class Site:
    """A place that a rewrite fits: the `number`th, from 0, in the module at `path`."""

    rewrite: str
    path: str
    number: int


@dataclass(frozen=True)
class ModuleCall:
    """One call of a module."""

    path: str
    kind: str  # the module's class
    depth: int
    has_children: bool
    parameters: Mapping[int, int]  # the size of each of its parameters, by identity, so that tied ones count once
    dtype: DType  # the float type that it computes in
    inputs: list[Value]
    outputs: list[Value]


@dataclass
class Trace:
    graph: Graph
    form: Any  # of the model's own result; see signature.assemble
    precision: str
    name: str = "Network"
    precisions: frozenset[str] = frozenset()  # the network's and its modules'
    calls: list[ModuleCall] = field(default_factory=list)  # in the order in which they returned
    weight_names: Mapping[Value, str] = field(default_factory=dict)
    # What the passes did:
    folds: Mapping[Value, Value] = field(default_factory=dict)  # from a convolution's result to its BatchNorm's
    quantized: Mapping[str, Value] = field(default_factory=dict)  # activations, by their keys in the calibration
    sites: Mapping[Site, bool] = field(default_factory=dict)  # whether each was rewritten

    @property
    def rewrites(self) -> list[str]:
        """Those that changed some layers."""
        return sorted({site.rewrite for site, applied in self.sites.items() if applied})

    @property
    def outputs(self) -> list[Output]:
        raws = layers.outputs(self.graph.raw)
        return [Output(raw.name, shape, from_trt(raw.dtype)) for raw, shape in zip(raws, self.graph.shapes(raws))]

    def output_form(self) -> Any:
        """How the outputs are returned. Those that were marked after tracing turn the result into a dict."""
        names = [raw.name for raw in layers.outputs(self.graph.raw)]
        returned = set(leaves(assemble(self.form, dict(zip(names, names)))))
        extra = [name for name in names if name not in returned]
        if not extra:
            return self.form
        is_dict = isinstance(self.form, list) and self.form[0] == "dict"
        keys, forms = self.form[1:] if is_dict else (["output"], [self.form])
        return ["dict", [*keys, *extra], [*forms, *extra]]

    def is_folded(self, call: ModuleCall) -> bool:
        """Whether a module's work went into the weights of the convolution before it."""
        if call.has_children or not len(call.inputs) == len(call.outputs) == 1:
            return False
        return self.folds.get(call.inputs[0].unconverted) is call.outputs[0].unconverted

    def require_weights(self) -> None:
        """Refuses a network that uses a parameter that was never loaded."""
        unloaded = self.graph.unloaded
        if not unloaded:
            return
        names = [name for value, name in self.weight_names.items() if value in unloaded]
        names += [f"a random or unnamed tensor of shape {v.shape}" for v in unloaded if v not in self.weight_names]
        raise CheckpointError(
            f"these weights were never loaded: {listed(names)}; "
            "before tracing, call model.load(path), or model.init_random() to try it with random weights"
        )
